"""The ids of all users, or of all items, spread evenly over the ranks. A code is a position."""

from functools import cached_property
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, even_bounds
from lowrank_io.csr import offsets
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.routing import Routing, fetch, placed
from lowrank_io.storage.hdf5 import Shard, Tree
from lowrank_io.table.columns import Numbers
from lowrank_io.table.frame import Frame
from lowrank_io.table.inference import recode
from lowrank_io.table.names import listed
from lowrank_io.table.texts import Index, Texts
from mf_mpi.data.id_spelling import DIGITS, LOST, as_cells, as_ids, rounded, written_as_floats

MAX_ID_LENGTH = 1000
NUMBERING_BYTES = 100  # for each distinct id
GATHERED_TEXTS = 2**14  # so few are numbered sooner by every rank than shared out
PLAIN = (str, int, np.str_, np.int32, np.int64)  # types that `str` spells as ids
# A file keeps ids apart that are longer than these two together, so as to pad the others less.
LONG_FROM_MEANS, LONG_FROM_BYTES = 3, 16


class Ids:
    """Methods are collective. The codes and texts that they take are each rank's own."""

    def __init__(self, comm: Comm, own: Texts, count: int) -> None:
        """`own` are this rank's block of `count` ids. Local."""
        self.comm, self.own, self.bounds = comm, own, even_bounds(count, comm.size)
        self.block = comm.block(count)

    @classmethod
    def of(cls, comm: Comm, *parts: Texts) -> Ids:
        """Join distinct texts, each part of which is spread in rank order."""
        spans = [comm.span(len(part)) for part in parts]
        starts = offsets(np.array([count for _, count in spans]))
        bounds = even_bounds(int(starts[-1]), comm.size)
        own = [
            part.exchanged(comm, np.diff((bounds - start - first).clip(0, len(part))))
            for part, start, (first, _) in zip(parts, starts, spans, strict=False)
        ]
        return cls(comm, Texts.joined(own), int(starts[-1]))

    @classmethod
    def numbered(cls, comm: Comm, texts: Texts) -> tuple[Ids, Array]:
        """Return all ranks' distinct texts in order, and the codes of this rank's."""
        first, count = comm.span(len(texts))
        if comm.size > 1 and count <= GATHERED_TEXTS:
            ids, codes = cls.numbered(Comm(), texts.gathered(comm))
            return ids.spread(comm), codes[first : first + len(texts)]
        routing = Routing(comm, texts.ranges(comm))
        texts = _delivered(comm, routing, texts)
        index = Index(texts)
        rows = index.distinct
        rows = rows[texts.take(rows).order()]
        codes = np.empty(len(texts), np.int32)
        codes[rows] = comm.span(len(rows))[0] + np.arange(len(rows))
        return cls.of(comm, texts.take(rows)), routing.from_owners(codes[index.firsts])

    def __len__(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def texts(self) -> Array:
        """All ids, on every rank."""
        return self.own.gathered(self.comm).array()

    def first(self) -> str:
        return self.take(np.zeros(1, int)).item(0)

    def gathered(self) -> Ids:
        return Ids(Comm(), self.own.gathered(self.comm), len(self)) if self.comm.size > 1 else self

    def spread(self, comm: Comm) -> Ids:
        """The reverse of `gathered`. Local."""
        return Ids(comm, self.own.take(np.r_[comm.block(len(self))]), len(self))

    def take(self, codes: Array) -> Texts:
        """Code −1 is the empty text."""
        comm, routing = self.comm, Routing.by_range(self.comm, self.bounds, codes)
        texts = self.own.take(routing.to_owners(codes) - self.block.start)
        if comm.size == 1:
            return texts
        order, _ = routing.plan
        return texts.exchanged(comm, routing.received).take(placed(np.arange(len(order)), order))

    def spelled(self, codes: Array) -> tuple[Array, Array]:
        """Return the ids that some codes stand for, each once, and the codes' places among them."""
        places, distinct = Numbers(codes.ravel()).factorize()
        return self.take(distinct).array(), places.reshape(codes.shape)

    def codes(self, texts: Texts) -> Array:
        """An absent id gets −1."""
        index, codes = self._directory
        routing = self._by_hash(texts)
        return routing.from_owners(codes[index.rows_of(_delivered(self.comm, routing, texts))])

    def find(self, values: Any) -> Array:
        """Return `codes(as_ids(values))`, sooner for ids that are spelled as here.

        All ranks pass the same values.
        """
        if not isinstance(values, Texts):
            values = as_cells(values)
            plain = values.tolist() if isinstance(values, np.ndarray) else values
            if set(map(type, plain)).issubset(PLAIN):
                codes = self.codes(Texts.of(map(str, plain)))
                if codes.min(initial=0) >= 0:
                    return codes
        return self.codes(as_ids(values))

    def translated(self, codes: Array, new_codes: Array) -> Array:
        """Replace codes by the `new_codes` that each rank has for its own ids. −1 stays."""
        if self.comm.size == 1:
            return np.append(new_codes, np.int32(-1))[codes]
        places, distinct = Numbers(codes).factorize()
        known = distinct >= 0
        distinct[known] = fetch(self.comm, self.bounds, new_codes, distinct[known])
        return recode(places, distinct)

    def extended(self, others: Ids, codes: Array) -> tuple[Ids, Array]:
        """Return these ids followed by the new ones of `others`, and its `codes` among them."""
        new_codes = self.codes(others.own)
        new = np.flatnonzero(new_codes < 0)
        first, count = self.comm.span(len(new))
        new_codes[new] = len(self) + first + np.arange(len(new))
        ids = Ids.of(self.comm, self.own, others.own.take(new)) if count else self
        return ids, others.translated(codes, new_codes)

    def used_by(self, codes: Array) -> tuple[Ids, Array]:
        """Return the ids that some rank's codes name, and the codes among those."""
        distinct = Numbers(codes).factorize()[1]
        named = Routing.by_range(self.comm, self.bounds, distinct).to_owners(distinct)
        used = np.bincount(named - self.block.start, minlength=len(self.own)) > 0
        new_codes = self.comm.span(int(used.sum()))[0] + used.cumsum() - 1
        ids = Ids.of(self.comm, self.own.take(np.flatnonzero(used)))
        return ids, self.translated(codes, new_codes.astype(np.int32))

    def to_tree(self) -> Tree:
        lengths = self.own.lengths
        mean = self.comm.sum(len(self.own.data)) / len(self)
        long = lengths > LONG_FROM_MEANS * mean + LONG_FROM_BYTES
        tree: Tree = {"id": Shard(self.own.take(np.where(long, -1, np.arange(len(long)))).padded())}
        if self.comm.any(bool(long.any())):
            rows = np.flatnonzero(long)
            table = np.column_stack([self.block.start + rows, lengths[rows]])
            tree |= {"long_ids": Shard(table), "long_id_bytes": Shard(self.own.take(rows).data)}
        return tree

    @classmethod
    def from_tree(cls, comm: Comm, tree: Tree) -> Ids:
        """Local."""
        count = len(tree["id"])
        block = comm.block(count)
        own = Texts.of_padded(tree["id"][block])
        if "long_ids" in tree:
            rows, lengths = tree["long_ids"][:].T
            (first, stop), starts = rows.searchsorted([block.start, block.stop]), offsets(lengths)
            data = tree["long_id_bytes"][starts[first] : starts[stop]]
            long = Texts(data, offsets(lengths[first:stop]))
            own = own.replaced(rows[first:stop] - block.start, long)
        return cls(comm, own, count)

    @cached_property
    def _directory(self) -> tuple[Index, Array]:
        """The ids whose hash names this rank, and their codes, followed by −1."""
        texts, codes = self.own, np.arange(self.block.start, self.block.stop, dtype=np.int32)
        rows, integers = written_as_floats(texts)  # a model of format 1 may hold "1.0"
        rows, integers = rows[kept := np.flatnonzero(integers.lengths)], integers.take(kept)
        parts, numbers = [], []
        for part, part_codes in ((texts, codes), (integers, codes[rows])):
            routing = self._by_hash(part)
            parts.append(_delivered(self.comm, routing, part))
            numbers.append(routing.to_owners(part_codes))
        return Index(Texts.joined(parts)), np.concatenate([*numbers, [-1]], dtype=np.int32)

    def _by_hash(self, texts: Texts) -> Routing:
        size = self.comm.size
        owners = (texts.hashes() >> 40).astype(np.int32) % size if size > 1 else np.empty(0)
        return Routing(self.comm, owners)


def id_codes(job: Job, frame: Frame, name: str, notes: list[str]) -> tuple[Array, Ids]:
    """Take a column from the frame; return its codes, −1 where empty, and its ids. Collective.

    Ids are taken as written, so `NA` and `0` are ids whatever means a missing rating.
    """
    column = frame.columns.pop(name)
    (codes, texts), too_large = column.distinct_texts(), rounded(column)
    del column
    need = NUMBERING_BYTES * len(texts) + 4 * len(texts.data)
    job.require_more(need, f"Numbering the ids in {name!r}", "Run on more nodes.")

    def lost(row: int) -> str:
        return f"the id {texts.item(codes[row])} in column {name!r} {LOST}"

    def rows_of(faulty: Array) -> Array:
        return np.isin(codes, faulty) if len(faulty) else np.zeros(0, bool)

    frame.refuse(too_large, lost)
    long = np.flatnonzero(texts.lengths > MAX_ID_LENGTH)
    frame.refuse(
        rows_of(long[[len(text) > MAX_ID_LENGTH for text in texts.take(long).tolist()]]),
        lambda row: f"the id in column {name!r} has over {MAX_ID_LENGTH:,} characters.",
    )
    floats, integers = written_as_floats(texts)
    frame.refuse(rows_of(floats[integers.lengths == 0]), lost)
    ids, new_codes = Ids.numbered(frame.comm, texts.replaced(floats, integers))
    codes = recode(codes, new_codes)
    notes += _note_odd_ids(frame, name, codes, ids)
    return codes, ids


def _delivered(comm: Comm, routing: Routing, texts: Texts) -> Texts:
    if comm.size == 1:
        return texts
    order, counts = routing.plan
    return texts.take(order).exchanged(comm, counts)


def _note_odd_ids(frame: Frame, name: str, codes: Array, ids: Ids) -> list[str]:
    """A word or two among numeric ids is more likely a gap or a header than an id."""
    odd = ids.block.start + np.flatnonzero(~ids.own.made_of(DIGITS))
    count = ids.comm.sum(len(odd))
    if not 0 < count <= 2 < len(ids) - count:
        return []
    odd = ids.comm.concatenate(odd)
    words, first = ids.take(odd).tolist(), frame.first_of(codes == odd[0], frame.where)
    return [f"The ids in {name!r} are numbers, but for {listed(words)} ({first})."]
