"""A trained recommender, and its file. docs/recommender-algorithms.md gives the layout."""

import dataclasses
import functools
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, even_bounds, tiles
from lowrank_io.csr import joined_ranges, offsets
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage.atomic import PathLike
from lowrank_io.storage.hdf5 import (
    Json,
    Shard,
    Tree,
    open_tree,
    read_rows,
    read_some,
    read_whole,
    tree_bytes,
    write_tree,
)
from lowrank_io.table.texts import Index, Texts
from mf_mpi.data.by_user import History
from mf_mpi.data.events import Events
from mf_mpi.data.id_spelling import written_as_floats
from mf_mpi.data.ids import Ids
from mf_mpi.data.rating_columns import Reading
from mf_mpi.data.ratings import Ratings
from mf_mpi.data.scale import Scale
from mf_mpi.data.weights import Weighting
from mf_mpi.model.catalogue import Catalogue
from mf_mpi.model.event_terms import EventTerms
from mf_mpi.model.factors import Factors
from mf_mpi.model.top_k import Top
from mf_mpi.options import Options

KIND = "mf-mpi model"
SETTINGS = ("noise", "sparsity", "damping", "user_bias_penalty", "item_bias_penalty")
ID_BYTES, KNN_COPIES = 64, 5
ITEM_ROWS = ("factors", "bias", "implicit_factors")
# The file's name for each of a history's entries.
ENTRIES = {"items": "item", "values": "value", "counts": "count", "times": "time"}


@dataclass
class Model:
    """A rank holds a range of users with their ratings, a block of items, and all items' counts."""

    comm: Comm
    options: Options
    scale: Scale
    clip: tuple[float, float]
    users: Ids
    items: Ids
    bounds: Array  # the first user of each rank, then the number of users
    user_counts: Array  # local; an id with no ratings, as in a fold, is unknown
    item_counts: Array
    folded_items: Array  # which ones came with an update, and so go on learning in later ones
    factors: Factors
    history: History | None  # None if left out of the file, or not read
    summary: dict[str, Any] = field(default_factory=dict)
    reading: Reading = field(default_factory=Reading)
    terms: EventTerms | None = None  # of als, whose history is `Events`

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        given = self.options, self.scale, self.factors, self.item_counts, self.terms
        return Catalogue(self.items.comm, *given)

    @property
    def with_all_items(self) -> Model:
        """The same with every item's id and factors on this rank. Collective the first time."""
        return self._with_all_items if self.items.comm.size > 1 else self

    @functools.cached_property
    def _with_all_items(self) -> Model:
        factors = self.factors.with_items(self.comm.concatenate)
        return dataclasses.replace(self, items=self.items.gathered(), factors=factors)

    @property
    def own_users(self) -> slice:
        return slice(*self.bounds[self.comm.rank : self.comm.rank + 2].tolist())

    @property
    def origin(self) -> float:
        """Scores are computed in float32 less this, which is then added in float64."""
        return 0.0 if self.options.implicit else self.scale.origin

    def knows(self, rows: Any) -> Any:
        """Say which of this rank's users, counted from its first, have taught it anything."""
        if self.terms:  # one who has returned everything has pairs, but no factors
            return self.factors.user_factors[rows].any(axis=-1)
        return self.user_counts[rows] > 0

    def codes(self, rows: Ratings) -> tuple[Array, Array]:
        """Return the user and the item of each row; −1 is unknown. Collective."""
        users, items = rows.user_ids, rows.item_ids
        return (
            users.translated(rows.user, self.users.codes(users.own)),
            items.translated(rows.item, self.items.codes(items.own)),
        )

    def outline(self) -> dict[str, Any]:
        """Return the figures that describe any model. Local."""
        return {
            "algorithm": self.options.algorithm,
            "ratings": int(self.item_counts.sum()),
            "users": len(self.users),
            "items": len(self.items),
            "seed": self.options.seed,
            "options": self.options.applicable(),
        }

    def gathered(self) -> Model:
        """Give every rank the whole model, whose calls are then local. Collective."""
        join, alone, bounds = self.comm.concatenate, Comm(), self.bounds[[0, -1]]
        counts, history = join(self.user_counts), self.history and self.history.gathered()
        return dataclasses.replace(
            self, comm=alone, bounds=bounds, user_counts=counts, history=history,
            users=self.users.gathered(), items=self.items.gathered(),
            factors=self.factors.with_users(join).with_items(join),
        )  # fmt: skip

    def spread(self, comm: Comm) -> Model:
        """The reverse of `gathered`; a model that is spread already stays as it is. Local."""
        if self.comm.size == comm.size:
            return self
        if self.comm.size > 1:
            raise InputError("The model and the frame are spread over different ranks.")
        bounds, own = even_bounds(len(self.users), comm.size), comm.block(len(self.users))
        counts, history, items = self.user_counts[own], self.history, self.items.spread(comm)
        rated = _rated(self.user_counts, own)
        if history:
            history = history.with_entries(
                lambda rows: rows[rated], comm=comm, edges=bounds, starts=offsets(counts)
            )
        return dataclasses.replace(
            self, comm=comm, bounds=bounds, user_counts=counts, history=history,
            users=self.users.spread(comm), items=items,
            factors=self.factors.with_users(lambda r: r[own]).with_items(lambda r: r[items.block]),
        )  # fmt: skip

    def save(self, path: PathLike, factors_only: bool = False) -> None:
        """Collective."""
        write_tree(self.comm, path, self._tree(factors_only), KIND)

    def file_content(self) -> bytes:
        """Collective."""
        return tree_bytes(self.gathered()._tree(), KIND)

    def _tree(self, factors_only: bool = False) -> Tree:
        if factors_only and self.options.algorithm == "knn":
            raise InputError("A knn model is its ratings, so --factors-only would leave nothing.")
        factors = self.factors
        users = {
            "count": self.user_counts,
            "factors": factors.user_factors,
            "bias": factors.user_bias,
        }
        items = {"count": self.item_counts, "folded": self.folded_items.astype(np.uint8)}
        if self.terms:
            items |= {"trend": self.terms.trend, "popularity": self.terms.popularity}
            if links := self.terms.links:
                items |= {"links": links.columns, "link_scores": links.scores}
        items = {name: rows[self.items.block] for name, rows in items.items()}
        items |= {name.removeprefix("item_"): rows for name, rows in factors.item_arrays().items()}
        tree: Tree = {
            "algorithm": self.options.algorithm,
            "offset": factors.offset,
            "clip_low": self.clip[0],
            "clip_high": self.clip[1],
            "scale": vars(self.scale),
            "descent": {name: getattr(factors, name) for name in SETTINGS},
            "options": Json(vars(self.options)),
            "reading": Json(vars(self.reading)),
            "summary": Json(self.summary),
            "users": self.users.to_tree() | {name: Shard(rows) for name, rows in users.items()},
            "items": self.items.to_tree() | {name: Shard(rows) for name, rows in items.items()},
        }
        if self.terms:
            tree["events"] = vars(self.terms.weighting) | {"diagonal": self.terms.diagonal}
        if self.history and not factors_only:
            entries = self.history.entries().items()
            tree["ratings"] = {ENTRIES[name]: Shard(rows) for name, rows in entries}
        return tree

    @classmethod
    def load(
        cls, comm: Comm, path: PathLike | BytesIO, with_ratings: bool = True,
        only: Texts | None = None,
    ) -> Model:  # fmt: skip
        """Read this rank's part of a model. Collective.

        It may lack the users that are not in `only`, which is the same on all ranks. knn always
        needs all users and their ratings.
        """
        with open_tree(comm, path, KIND) as tree:
            users, items, knn = tree["users"], tree["items"], tree["algorithm"] == "knn"
            user_ids, item_ids = Ids.from_tree(comm, users), Ids.from_tree(comm, items)
            own: Any = user_ids.block
            names, counts = user_ids.own, read_rows(users["count"], own)
            rated: Any = _rated(users["count"], own)
            if only is not None and not knn:
                rows = _chosen(user_ids, only)
                rated = joined_ranges(rated.start + offsets(counts)[rows], counts[rows])
                own, names, counts = own.start + rows, names.take(rows), counts[rows]
            stored = tree.get("ratings", {}) if with_ratings or knn else {}
            entries = {k: read_some(stored[v], rated) for k, v in ENTRIES.items() if v in stored}
            arrays: Any = [read_some(users[name], own) for name in ("factors", "bias")]
            arrays += [
                read_rows(items[name], item_ids.block) for name in ITEM_ROWS if name in items
            ]
            factors = Factors(
                tree["offset"],
                *arrays,
                **{name: tree["descent"][name] for name in SETTINGS if name in tree["descent"]},
            )
            item_counts, folded = read_rows(items["count"]), read_rows(items["folded"]) > 0
            terms = _read_terms(tree) if "events" in tree else None
        bounds, scale = offsets(comm.stack(np.int64(len(counts)))), Scale(**tree["scale"])
        history = None
        if entries:
            kind: Any = Events if "counts" in entries else History
            starts = offsets(counts)
            history = kind(comm, bounds, len(item_ids), starts, origin=scale.origin, **entries)
        # A later release may store more options.
        known = {name: tree["options"][name] for name in vars(Options()).keys() & tree["options"]}
        return cls(
            comm, Options(**known), scale, (tree["clip_low"], tree["clip_high"]),
            Ids.of(comm, names), item_ids, bounds, counts, item_counts, folded, factors, history,
            tree["summary"], Reading(**tree.get("reading", {})), terms,
        )  # fmt: skip


def load_summary(comm: Comm, path: PathLike) -> dict[str, Any]:
    """Read a model's summary alone. Collective."""
    with open_tree(comm, path, KIND) as tree:
        return tree["summary"] | {"stores_ratings": "ratings" in tree}


def loaded_bytes(comm: Comm, path: PathLike, with_ratings: bool, only: Texts | None) -> float:
    """Estimate a rank's memory for `Model.load`, and for finding ids. Collective."""
    with open_tree(comm, path, KIND) as tree:
        users, items, ratings = (
            sum(rows.nbytes for rows in tree.get(group, {}).values())
            for group in ("users", "items", "ratings")
        )
        counts, knn = (
            [len(tree[side]["id"]) for side in ("users", "items")],
            tree["algorithm"] == "knn",
        )
        whole = sum(rows.nbytes for name, rows in tree["items"].items() if name not in ITEM_ROWS)
    share = 1.0 if only is None or knn else min(1.0, len(only) / counts[0])
    ratings *= KNN_COPIES if knn else with_ratings
    return (share * (users + ratings) + items + ID_BYTES * sum(counts)) / comm.size + whole


def load_reading(comm: Comm, path: PathLike) -> Reading:
    """Read how a model's data was read. Collective."""
    with open_tree(comm, path, KIND) as tree:
        return Reading(**tree.get("reading", {}))


def _read_terms(tree: Tree) -> EventTerms:
    events, items = read_whole(tree["events"]), tree["items"]
    diagonal = events.pop("diagonal")
    trend, popularity = (read_rows(items[name]) for name in ("trend", "popularity"))
    links = Top(items["links"][:], items["link_scores"][:]) if "links" in items else None
    return EventTerms(Weighting(**events), diagonal, trend, popularity, links)


def _chosen(ids: Ids, wanted: Texts) -> Array:
    """Return this rank's rows of the wanted ids, and the first, which messages name. Local."""
    chosen = Index(wanted).rows_of(ids.own) >= 0
    chosen[written_as_floats(ids.own)[0]] = True  # format 1 may hold "1.0" for "1"
    chosen[: int(ids.block.start == 0)] = True
    return np.flatnonzero(chosen)


def _rated(user_counts: Any, users: slice) -> slice:
    """Return where some users' ratings are, from counts that may be on disk."""
    before = sum(int(user_counts[part].sum()) for part in tiles(users.start, 2**18))
    return slice(before, before + int(user_counts[users].sum()))
