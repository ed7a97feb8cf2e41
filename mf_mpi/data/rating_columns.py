"""Which columns of a table hold the user, the item, the rating and the time."""

import re

from lowrank_io.errors import InputError
from lowrank_io.table.frame import Frame
from lowrank_io.table.names import folded, listed
from mf_mpi.options import RatingColumns

# In order of preference; `user_id`, `userId` and `User-ID` all count as `user`.
USUAL_NAMES = {
    "user": ("user", "u", "customer", "reviewer", "visitor", "member", "username"),
    "item": (
        "item", "i", "movie", "product", "book", "isbn", "asin", "artist", "song", "track",
        "business", "article", "game", "anime", "sku",
    ),
    "rating": (
        "rating", "ratings", "bookrating", "stars", "score", "overall", "value", "weight", "count",
        "plays", "playcount",
    ),
    "time": ("timestamp", "time", "date", "datetime", "ts", "unixreviewtime", "createdat"),
}  # fmt: skip


def header_hints(wanted: RatingColumns) -> list[str]:
    """Return the names by which to know a header."""
    given = [name for name in vars(wanted).values() if name]
    usual = (name for names in USUAL_NAMES.values() for name in names if len(name) > 1)
    return given or [name + ending for name in usual for ending in ("", "id", "_id")]


def rating_columns(frame: Frame, wanted: RatingColumns, pairs_only: bool) -> dict[str, str]:
    """Go by the options, then by usual names, then by position. Local."""
    roles = ("user", "item") if pairs_only else tuple(USUAL_NAMES)
    found = {role: frame.resolve(name) for role in roles if (name := getattr(wanted, role))}
    if len(set(found.values())) < len(found):
        raise InputError("--user, --item, --rating and --time must name different columns.")
    if frame.label_name and "rating" not in found:
        found["rating"] = frame.label_name
    free = [name for name in frame.columns if name not in found.values()]
    if frame.named:
        if len(free) > 1 and free[0] in ("C1", "Unnamed: 0"):  # the index that pandas writes
            del free[0]
        for role, usual in USUAL_NAMES.items():
            matches = [name for word in usual for name in free if _stem(name) == word]
            if matches and role not in found:
                found[role] = matches[0]
                free.remove(matches[0])
    # Among named columns, position says little once there are more than the roles left.
    open_roles = [role for role in USUAL_NAMES if role not in found]
    needed = [role for role in open_roles if role in roles and role != "time"]
    if frame.named and needed and len(free) > len(open_roles):
        raise InputError(
            f"{frame.source.name}: cannot tell which column holds the {needed[0]}. Name it with "
            f"--{needed[0]}: the columns are {listed(list(frame.columns))}."
        )
    by_position = [role for role in open_roles if role != "time" or not frame.named]
    found |= dict(zip(by_position, free, strict=False))
    if "user" not in found or "item" not in found:
        raise InputError(
            f"{frame.source.name} needs a column of users and one of items, and has "
            f"{listed(list(frame.columns))}. If the separator was missed, give --sep."
        )
    return {role: found[role] for role in roles if role in found}


def _stem(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name)).removesuffix("id")
