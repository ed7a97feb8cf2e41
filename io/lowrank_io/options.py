"""Options are declared once, as dataclass fields.

The command line, the estimators' parameters, the range checks and the manual's tables all read
these declarations.
"""

import dataclasses
import functools
import math
import numbers
import shlex
import typing
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lowrank_io.errors import InputError, did_you_mean


@dataclass(frozen=True)
class Spec:
    help: str
    above: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    automatic: bool = False  # -1 is allowed too, and means "choose for me"
    choices: tuple[str, ...] = ()
    # Keywords for argparse's add_argument where the type says too little; "flags" adds spellings.
    argparse: dict[str, Any] = dataclasses.field(default_factory=dict)

    def allowed(self) -> str:
        """Describe the allowed values, or return nothing if the type says it all."""
        bounds = (("above", self.above), ("at least", self.at_least), ("at most", self.at_most))
        limits = " and ".join(f"{word} {bound:g}" for word, bound in bounds if bound is not None)
        return ", ".join(self.choices) or (
            f"{limits}, or -1 for automatic" if self.automatic else limits
        )

    def admits(self, number: float) -> bool:
        return (self.automatic and number == -1) or (
            math.isfinite(number)
            and (self.above is None or number > self.above)
            and (self.at_least is None or number >= self.at_least)
            and (self.at_most is None or number <= self.at_most)
        )


@dataclass(frozen=True)
class Option:
    name: str
    kind: type  # bool, int, float or str; object for anything richer, which its user checks
    optional: bool  # None is allowed
    default: Any
    spec: Spec

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def check(self, value: Any) -> None:
        if value is self.default or self.kind is object or (value is None and self.optional):
            return
        allowed = self.spec.allowed()
        if self.kind is bool:
            fits, wanted = value in (True, False), "True or False"
        elif self.kind is str:
            fits = isinstance(value, str) and value in (self.spec.choices or (value,))
            wanted = f"one of {allowed}" if allowed else "text"
        else:
            family = numbers.Integral if self.kind is int else numbers.Real
            fits = isinstance(value, family) and self.spec.admits(typing.cast(float, value))
            wanted = f"a {'whole ' if self.kind is int else ''}number {allowed}".strip()
        if not fits:
            hint = did_you_mean(str(value), self.spec.choices)
            raise InputError(f"{self.name} ({self.flag}) must be {wanted}, not {value!r}.{hint}")


def option[T](default: T, help: str, **spec: Any) -> T:
    """Declare a dataclass field as an option; the keywords are those of `Spec`."""
    return dataclasses.field(default=default, metadata={"spec": Spec(help, **spec)})


def declared(options: Any) -> Iterator[Option]:
    """List the options of a dataclass, or of an instance of one."""
    return iter(_declared(options if isinstance(options, type) else type(options)))


@functools.cache
def _declared(options: Any) -> list[Option]:
    found = []
    for field in dataclasses.fields(options):
        if "spec" in field.metadata:
            union = not isinstance(field.type, type) and type(None) in typing.get_args(field.type)
            kinds = set(typing.get_args(field.type)) - {type(None)} if union else {field.type}
            kind = next((k for k in (bool, int, float, str) if kinds == {k}), object)
            found.append(Option(field.name, kind, union, field.default, field.metadata["spec"]))
    return found


def collect[T](options_type: type[T], source: Any) -> T:
    """Build checked options from the like-named attributes of parsed arguments or an estimator."""
    values = {}
    for entry in declared(options_type):
        value = getattr(source, entry.name, entry.default)
        entry.check(value)
        values[entry.name] = value if entry.kind is object or value is None else entry.kind(value)
    return options_type(**values)


def parse_grid(entries: Iterable[str], options_type: type) -> dict[str, list[Any]]:
    """Read `name=value,value` entries into checked values of the options' own types."""
    known = {entry.name: entry for entry in declared(options_type) if entry.kind is not object}
    grid: dict[str, list[Any]] = {}
    for text in entries:
        typed, _, listed = text.partition("=")
        name = typed.strip().replace("-", "_")
        if name not in known:
            raise InputError(f"--grid {text}: {typed!r} is no option.{did_you_mean(name, known)}")
        entry, words = known[name], [word.strip() for word in listed.split(",")]
        switch = {"true": True, "on": True, "false": False, "off": False}
        try:
            values = [switch[w.lower()] if entry.kind is bool else entry.kind(w) for w in words]
        except ValueError, KeyError:
            raise InputError(
                f"--grid {text}: expected {name}=VALUE,VALUE with {entry.kind.__name__} values."
            ) from None
        for value in values:
            entry.check(value)
        grid[name] = list(dict.fromkeys(grid.get(name, []) + values))
    return grid


def as_flags(options_type: type, values: Mapping[str, Any]) -> str:
    """Spell values as a shell's command line: the seed, and those that are not the default."""
    words: list[str] = []
    for entry in declared(options_type):
        value = values.get(entry.name)
        if value is None or (value == entry.default and entry.name != "seed"):
            continue
        if isinstance(value, dict):
            value = ",".join(f"{name}={item}" for name, item in value.items())
        if entry.kind is bool:
            words.append(entry.flag if value else f"--no-{entry.flag[2:]}")
        elif isinstance(value, list | tuple):
            words += [entry.flag, *map(str, value)] if value else []
        elif str(value).startswith("-"):  # which argparse could take for an option
            words.append(f"{entry.flag}={value}")
        else:
            words += [entry.flag, str(value)]
    return shlex.join(words)


def refuse_unused(options: Any, unused: Container[str], context: str) -> None:
    """Refuse a value other than the default for an option that would have no effect."""
    for entry in declared(options):
        if entry.name in unused and getattr(options, entry.name) != entry.default:
            raise InputError(f"{entry.name} ({entry.flag}) does not apply to {context}.")
