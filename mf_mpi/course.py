"""When training stops, and how long its steps are until then.

Training first searches: it takes full steps, and watches ratings that it does not learn from. Once
their loss stalls it finishes: the steps fall linearly to zero, which removes their noise, and the
held-out ratings are learned too. A given number of epochs is divided between the two in advance.
"""

import math
from dataclasses import dataclass, field

import numpy as np

# An epoch that lowers the best held-out loss by less than this share has stalled.
PROGRESS = 0.004
# So many stalled epochs in a row end the search.
PATIENCE = 2
PATIENCE_RANKING = 30
# The longer progress has gone on, the slower it is, and the longer a stall must last.
PATIENCE_SHARE = 0.25
# Once the biases are learned, the loss may lie flat while the factors grow from their small start.
# Until the held-out loss is under this share of the second epoch's, the search waits longer.
FORMED = 0.96
PATIENCE_UNFORMED = 12
# The finish goes on fitting, so the search ends as soon as an epoch mostly memorises: the training
# loss falls by this share, and the held-out loss by less than a fifth of that.
MEMORISING = 0.03
MEMORISING_RATIO = 5
SEARCH_SHARE = 0.45  # of a given number of epochs
FINISH_SHARE = 0.6  # of the epochs that the search took
FEWEST_FINISHING_EPOCHS = 5
MOST_SEARCHING_EPOCHS = 500
# For too few ratings to hold any out, and for folding in.
BLIND_EPOCHS = 30


@dataclass
class Course:
    """The same on all ranks, and all that a checkpoint needs beside the rows."""

    anneals: bool  # False for constant steps, which have no finish
    overfits: bool  # False for a ranking, which goes on improving while its loss creeps
    searching_epochs: int = MOST_SEARCHING_EPOCHS
    epochs: int | None = None  # None until the search ends
    epoch: int = 0  # the number done
    damping: float = 1.0  # lowered after each divergence
    noise: float = 1.0  # the latest held-out loss of the search
    stalled: int = 0
    mark: float = math.inf  # the held-out loss at the last progress
    best_loss: float = math.inf
    best_epoch: int = 0
    losses: list[tuple[float, float | None]] = field(default_factory=list)  # training, held out

    @classmethod
    def plan(cls, epochs: int, anneals: bool, overfits: bool, watched: bool) -> "Course":
        """`epochs` is −1 to stop by itself; `watched` says whether any ratings are held out."""
        if epochs < 0 and watched:
            return cls(anneals, overfits)
        epochs = epochs if epochs > 0 else BLIND_EPOCHS
        return cls(anneals, overfits, int(epochs * SEARCH_SHARE), epochs)

    @property
    def searching(self) -> bool:
        return self.epoch < self.searching_epochs

    @property
    def done(self) -> bool:
        return self.epoch == self.epochs

    @property
    def pace(self) -> float:
        """The share of a full step that the next epoch takes."""
        if self.epochs is None or self.searching:
            return self.damping
        return self.damping * (self.epochs - self.epoch) / (self.epochs - self.searching_epochs + 1)

    @property
    def share_done(self) -> float:
        """A guess, until the search ends."""
        searched = self.epoch + 2 * PATIENCE
        return self.epoch / (self.epochs or searched + self._finishing_epochs(searched))

    def record(self, training_loss: float, held_loss: float | None) -> None:
        self.losses.append((training_loss, held_loss))
        if held_loss is not None:
            if held_loss < self.best_loss:
                self.best_loss, self.best_epoch = held_loss, self.epoch + 1
            if self.searching:
                self.noise = min(1.0, held_loss)
                improved = held_loss < self.mark * (1 - PROGRESS)
                self.mark, self.stalled = (
                    (held_loss, 0) if improved else (self.mark, self.stalled + 1)
                )
        self.epoch += 1
        if self.epochs is None and self._search_is_over():
            self.searching_epochs = self.epoch
            self.epochs = self.epoch + self._finishing_epochs(self.epoch)

    def _search_is_over(self) -> bool:
        if self.epoch < 3:
            return False
        history = np.array([self.losses[1], *self.losses[-2:]], float)
        (_, early), before, (_, held) = history
        formed, gains = held < FORMED * early, 1 - history[-1] / np.maximum(before, 1e-30)
        memorising = gains[0] > max(MEMORISING, MEMORISING_RATIO * gains[1])
        if self.anneals and self.overfits and formed and memorising:
            return True
        patience = max(PATIENCE_SHARE * self.epoch, PATIENCE if formed else PATIENCE_UNFORMED)
        patience = patience if self.overfits else PATIENCE_RANKING
        return self.stalled >= patience or not self.searching

    def _finishing_epochs(self, searched: int) -> int:
        return max(FEWEST_FINISHING_EPOCHS, int(searched * FINISH_SHARE)) if self.anneals else 0
