"""scikit-learn's fitted attributes for a model that holds its own features and classes. Local."""

from typing import Any

import numpy as np

from lowrank_io.arrays import Array, Matrix
from psvm_mpi.model.model import Model
from psvm_mpi.solver.exact.bands import pair_number


class FittedAttributes:
    """With scikit-learn's order and signs. One that does not apply is an AttributeError."""

    model_: Model

    @property
    def support_(self) -> Array:
        """The support vectors' places among the rows that were given."""
        if (numbers := self.model_.machine.numbers) is None:
            self._points()
            raise AttributeError("This model's file does not say which rows it kept.")
        return numbers[self._points()]

    @property
    def support_vectors_(self) -> Matrix:
        """As the kernel sees them: scaled, and with a column for each level of a category."""
        return self.model_.machine.points[self._points()]

    @property
    def n_support_(self) -> Array:
        self._points()
        return np.bincount(self._classes_of_points(), minlength=len(self._places()))

    @property
    def dual_coef_(self) -> Array:
        places, points = self._places(), self._points()
        coefficients = self.model_.machine.coefficients[:, points]
        if len(places) <= 2:
            return coefficients * self._pairs()[1]
        own, lines = self._classes_of_points()[points], np.arange(len(coefficients))[:, None]
        other = lines + (lines >= own)
        stored = places[other] - (places[other] > places[own])
        return abs(np.take_along_axis(coefficients, stored, 0)) * np.sign(other - own)

    @property
    def intercept_(self) -> Array:
        """For a linear kernel with `coef_`, it is that of the columns as they were given."""
        machine, shift = self.model_.machine, self.model_.features.shift
        biases, (pairs, signs) = machine.biases, self._pairs()
        if hasattr(self, "coef_") and len(shift):
            biases = biases - self._raw_weights() @ shift
        return biases[pairs] * signs

    @property
    def coef_(self) -> Array:
        """The weights of the columns as they were given, and 0 for those that were left out."""
        features, (pairs, signs) = self.model_.features, self._pairs()
        if self.model_.machine.kernel.name != "linear" or features.levels or features.cycles:
            raise AttributeError("coef_ needs a linear kernel, and columns of numbers.")
        weights = np.zeros((len(pairs), len(features.layout.inputs)))
        weights[:, features.without_label(features.numeric)] = self._raw_weights()
        return weights[pairs] * signs[:, None]

    def _raw_weights(self) -> Array:
        divisor = self.model_.features.divisor
        return self.model_.machine.points / (divisor if len(divisor) else 1)

    def _places(self) -> Array:
        """The model's code of each class of `classes_`."""
        classes = self.model_.classes
        return classes.values.argsort() if classes else np.zeros(1, int)

    def _pairs(self) -> tuple[Any, Array]:
        """Return the model's number and sign of each of scikit-learn's problems."""
        places = self._places()
        if len(places) <= 2:
            return [0], np.array([-1.0 if places[0] else 1.0])
        first, second = (places[side] for side in np.triu_indices(len(places), 1))
        low, high = np.minimum(first, second), np.maximum(first, second)
        return pair_number(low, high, len(places)), np.where(first == high, 1.0, -1.0)

    def _classes_of_points(self) -> Array:
        machine, places = self.model_.machine, self._places()
        codes = np.arange(len(machine.class_sizes)).repeat(machine.class_sizes)
        return places.argsort()[(machine.coefficients[0] > 0) * 1 if len(places) == 2 else codes]

    def _points(self) -> Array:
        """Return the machine's points in scikit-learn's order."""
        if self.model_.machine.kernel.name == "linear":
            raise AttributeError("A linear model keeps only its weights: see coef_, or use SVC.")
        if self.model_.summary["form"] != "support vectors":
            raise AttributeError("This low-rank model is built on pivots, not support vectors.")
        return np.argsort(self._classes_of_points(), kind="stable")
