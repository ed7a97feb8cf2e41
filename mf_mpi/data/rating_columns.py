"""Which columns of a table hold the user, the item, the rating and the time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from lowrank_io.errors import InputError
from lowrank_io.table.frame import Frame
from lowrank_io.table.names import folded, listed
from lowrank_io.table.source import Recorded
from mf_mpi.options import RatingColumns

# In order of preference; `user_id`, `userId` and `User-ID` all count as `user`.
USUAL_NAMES = {
    "user": ("user", "u", "customer", "reviewer", "visitor", "member", "username"),
    "item": (
        "item", "i", "movie", "product", "book", "isbn", "asin", "artist", "song", "track",
        "business", "article", "game", "anime", "sku", "stockcode",
    ),
    "rating": (
        "rating", "ratings", "bookrating", "stars", "score", "overall", "value", "weight", "count",
        "plays", "playcount", "quantity", "qty",
    ),
    "time": (
        "timestamp", "time", "date", "datetime", "ts", "unixreviewtime", "createdat", "eventtime",
        "invoicedate", "orderdate", "purchasedate",
    ),
}  # fmt: skip
MOST_UNNAMED_COLUMNS = 6
EVENTS_ADVICE = " For a log of events that have no values, give --algorithm als."
TABLE_ADVICE = (
    " If it is a users-by-items table, give one row of user, item and rating for each rating, as "
    "pandas's stack() makes, or a sparse matrix."
)


@dataclass
class Reading:
    """How a model's data was read, so that later data is read the same way."""

    roles: dict[str, str] = field(default_factory=dict)  # the column of each
    columns: Sequence[str] = ()
    named: bool = False
    source: Recorded = field(default_factory=dict)

    def recall(self, frame: Frame) -> dict[str, str]:
        """Return the column of each role that a later frame has too. Local."""
        if frame.named:
            found = {role: frame.find(name) for role, name in self.roles.items() if self.named}
            return {role: name for role, name in found.items() if name}
        # Positions carry over from text to text and from array to array, if the columns line up.
        names, text = list(frame.columns), frame.source.untyped
        places = {role: self.columns.index(name) for role, name in self.roles.items()}
        if text != self.source.get("untyped"):
            fits = False
        elif self.named:
            fits = text and len(names) == len(self.columns)
        else:
            fits = max(places["user"], places["item"]) < len(names)
        return {role: names[at] for role, at in places.items() if fits and at < len(names)}


@dataclass
class Roles:
    names: dict[str, str] = field(default_factory=dict)  # the column of each
    given: set[str] = field(default_factory=set)  # by an option
    guessed: set[str] = field(default_factory=set)  # by position
    spare: int = 0  # columns with no role


def header_hints(wanted: RatingColumns, earlier: Reading | None) -> list[str]:
    """Return the names by which to know a header."""
    given = [name for name in vars(wanted).values() if name]
    usual = [name for names in USUAL_NAMES.values() for name in names if len(name) > 1]
    known = list(earlier.roles.values()) if earlier and earlier.named else []
    return given or known + [name + ending for name in usual for ending in ("", "id", "_id")]


def rating_columns(
    frame: Frame, wanted: RatingColumns, pairs_only: bool, earlier: Reading | None, events: bool
) -> Roles:
    """Go by the options, then by the model's data, by usual names, and by position. Local.

    `events` need no column of ratings.
    """
    roles = ("user", "item") if pairs_only else tuple(USUAL_NAMES)
    found = {role: frame.resolve(name) for role in roles if (name := getattr(wanted, role))}
    given = set(found)
    if len(set(found.values())) < len(found):
        raise InputError("--user, --item, --rating and --time must name different columns.")
    if frame.label_name and "rating" not in found:
        found["rating"] = frame.label_name
    recalled = earlier.recall(frame) if earlier else {}
    found |= {
        r: name for r, name in recalled.items() if r not in found and name not in found.values()
    }
    free = [name for name in frame.columns if name not in found.values()]
    # A column that training left aside gets no role now, and an unknown one none by position.
    familiar = frame.named and {"user", "item"} <= recalled.keys() & found.keys()
    if earlier and familiar:
        free = [name for name in free if folded(name) not in map(folded, earlier.columns)]
    if frame.named:
        if len(free) > 1 and free[0] in ("C1", "Unnamed: 0"):  # the index that pandas writes
            del free[0]
        stems = {name: stem(name) for name in free}
        for role, usual in USUAL_NAMES.items():
            matches = [name for word in usual for name in free if stems[name] == word]
            if matches and role not in found:
                found[role] = matches[0]
                free.remove(matches[0])
    guessed = {} if familiar else _by_position(frame, found, free, roles, events)
    found |= guessed
    if "user" not in found or "item" not in found:
        raise InputError(
            f"{frame.source.name} needs a column of users and one of items, and has "
            f"{listed(list(frame.columns))}. If the separator was missed, give --sep."
        )
    names, spare = {role: found[role] for role in roles if role in found}, len(free) - len(guessed)
    by_position = set(guessed) if frame.named else {*guessed, "user", "item"} - given
    if frame.label_name and len(frame.columns) == 3 and not frame.named:  # fit(pairs, ratings)
        by_position = set()
    return Roles(names, given, by_position & names.keys(), spare)


def _by_position(
    frame: Frame, found: dict[str, str], free: list[str], roles: Sequence[str], events: bool
) -> dict[str, str]:
    """Position says little once there are many more columns than roles."""
    open_roles = [role for role in USUAL_NAMES if role not in found]
    needed = [role for role in open_roles if role in roles and role != "time"]
    crowded = (
        len(free) > len(open_roles) if frame.named else len(frame.columns) > MOST_UNNAMED_COLUMNS
    )
    if events and needed == ["rating"] and crowded:
        return {}
    if needed and crowded:
        raise InputError(
            f"{frame.source.name}: cannot tell which column holds the {needed[0]}. Name it with "
            f"--{needed[0]}: the columns are {listed(list(frame.columns))}."
            + (TABLE_ADVICE if "item" in needed else "")
            + (EVENTS_ADVICE if needed == ["rating"] else "")
        )
    if frame.named or crowded:
        open_roles = [role for role in open_roles if role != "time"]
    return dict(zip(open_roles, free, strict=False))


def stem(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name)).removesuffix("id")
