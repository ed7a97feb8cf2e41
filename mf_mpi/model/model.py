"""A trained recommender, and its file. docs/recommender-algorithms.md gives the layout."""

import dataclasses
import functools
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.csr import offsets
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage.atomic import PathLike
from lowrank_io.storage.hdf5 import (
    Json,
    Shard,
    Tree,
    open_tree,
    read_rows,
    read_whole,
    tree_bytes,
    write_tree,
)
from mf_mpi.data.by_user import History
from mf_mpi.data.events import Events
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
# The file's name for each of a history's entries.
ENTRIES = {"items": "item", "values": "value", "counts": "count", "times": "time"}


@dataclass
class Model:
    """Each rank holds a range of users with their ratings, and everything about the items."""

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
        return Catalogue(self.options, self.scale, self.factors, self.item_counts, self.terms)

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
        """Return the user and the item of each row; −1 is unknown. Local."""
        users, items = self.users.codes(rows.user_ids), self.items.codes(rows.item_ids)
        return users[rows.user], items[rows.item]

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

    def gathered(self) -> "Model":
        """Give every rank the whole model, whose calls are then local. Collective."""
        join, alone, bounds = self.comm.concatenate, Comm(), self.bounds[[0, -1]]
        counts, history = join(self.user_counts), self.history and self.history.gathered()
        return dataclasses.replace(
            self, comm=alone, bounds=bounds, user_counts=counts, history=history,
            factors=self.factors.with_users(join),
        )  # fmt: skip

    def spread(self, comm: Comm) -> "Model":
        """The reverse of `gathered`; a model that is spread already stays as it is. Local."""
        if self.comm.size == comm.size:
            return self
        if self.comm.size > 1:
            raise InputError("The model and the frame are spread over different ranks.")
        bounds, own, rated = _split_users(comm, self.user_counts)
        counts, history = self.user_counts[own], self.history
        if history:
            history = history.with_entries(
                lambda rows: rows[rated], comm=comm, edges=bounds, starts=offsets(counts)
            )
        return dataclasses.replace(
            self, comm=comm, bounds=bounds, user_counts=counts, history=history,
            factors=self.factors.with_users(lambda rows: rows[own]),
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
        factors, part = self.factors, self.comm.block(len(self.items))
        users = {
            "id": self.users.texts[self.own_users],
            "count": self.user_counts,
            "factors": factors.user_factors,
            "bias": factors.user_bias,
        }
        items = {
            "id": self.items.texts,
            "count": self.item_counts,
            "factors": factors.item_factors,
            "bias": factors.item_bias,
            "implicit_factors": factors.implicit_factors,
            "folded": self.folded_items.astype(np.uint8),
        }
        if self.terms:
            items |= {"trend": self.terms.trend, "popularity": self.terms.popularity}
            if links := self.terms.links:
                items |= {"links": links.columns, "link_scores": links.scores}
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
            "users": {name: Shard(rows) for name, rows in users.items()},
            "items": {name: Shard(rows[part]) for name, rows in items.items() if rows is not None},
        }
        if self.terms:
            tree["events"] = vars(self.terms.weighting) | {"diagonal": self.terms.diagonal}
        if self.history and not factors_only:
            entries = self.history.entries().items()
            tree["ratings"] = {ENTRIES[name]: Shard(rows) for name, rows in entries}
        return tree

    @classmethod
    def load(cls, comm: Comm, path: PathLike | BytesIO, with_ratings: bool = True) -> "Model":
        """Read this rank's slice of a model; knn always needs its ratings. Collective."""
        with open_tree(comm, path, KIND) as tree:
            users, items = tree["users"], {name: read_rows(v) for name, v in tree["items"].items()}
            counts, history = read_rows(users["count"]), None
            scale = Scale(**tree["scale"])
            bounds, own, rated = _split_users(comm, counts)
            if "ratings" in tree and (with_ratings or tree["algorithm"] == "knn"):
                stored = tree["ratings"]
                entries = {
                    k: read_rows(stored[v], rated) for k, v in ENTRIES.items() if v in stored
                }
                kind: Any = Events if "counts" in entries else History
                starts = offsets(counts[own])
                history = kind(
                    comm, bounds, len(items["id"]), starts, origin=scale.origin, **entries
                )
            terms = None
            if events := tree.get("events"):
                events = read_whole(events)
                diagonal, weighting = events.pop("diagonal"), Weighting(**events)
                terms = EventTerms(weighting, diagonal, items["trend"], items["popularity"])
                if "links" in items:
                    terms.links = Top(items["links"], items["link_scores"])
            factors = Factors(
                tree["offset"],
                read_rows(users["factors"], own),
                read_rows(users["bias"], own),
                items["factors"],
                items["bias"],
                items.get("implicit_factors"),
                **{name: tree["descent"][name] for name in SETTINGS if name in tree["descent"]},
            )
            # A later release may store more options.
            known = {
                name: tree["options"][name] for name in vars(Options()).keys() & tree["options"]
            }
            clip = tree["clip_low"], tree["clip_high"]
            return cls(
                comm, Options(**known), scale, clip,
                Ids(read_rows(users["id"])), Ids(items["id"]), bounds, counts[own], items["count"],
                items["folded"].astype(bool), factors, history, tree["summary"],
                Reading(**tree.get("reading", {})), terms,
            )  # fmt: skip


def load_summary(comm: Comm, path: PathLike) -> dict[str, Any]:
    """Read a model's summary alone. Collective."""
    with open_tree(comm, path, KIND) as tree:
        return tree["summary"] | {"stores_ratings": "ratings" in tree}


def _split_users(comm: Comm, user_counts: Array) -> tuple[Array, slice, slice]:
    """Split the users evenly, and return the bounds, this rank's users and its ratings."""
    bounds = np.arange(comm.size + 1) * len(user_counts) // comm.size
    own, starts = comm.block(len(user_counts)), offsets(user_counts)
    return bounds, own, slice(int(starts[own.start]), int(starts[own.stop]))
