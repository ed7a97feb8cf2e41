"""The partition, the grid and the rotation, on seeded random shapes."""

import dataclasses

import numpy as np
import pytest

from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.threads import Threads
from mf_mpi.data.by_user import automatic_blocks, by_user
from mf_mpi.dsgd.columns import Columns
from mf_mpi.dsgd.grid import END, HELD, START, build_grid, draw_negatives
from mf_mpi.dsgd.rotation import Rotation

pytestmark = pytest.mark.distributed


def random_history(job, seed):
    """Return a history, and the last value of each pair."""
    rng = np.random.default_rng(seed)
    shape, count = rng.integers(2, 90, 2), rng.integers(1, 3000)
    users, items = ((rng.random(count) ** 2 * size).astype(np.int32) for size in shape)
    values, own = np.arange(count, dtype=np.float32), job.comm.block(count)
    history = by_user(job, users[own], items[own], values[own], shape, int(rng.integers(1, 14)))
    return history, dict(zip(zip(users.tolist(), items.tolist(), strict=True), values, strict=True))


def triples(comm, users, items, values):
    rows = comm.concatenate(np.column_stack([users, items, values]).astype(int))
    return sorted(map(tuple, rows.tolist()))


@pytest.mark.parametrize("seed", range(8))
def test_the_last_of_a_repeated_pair_is_kept(job, seed):
    history, last = random_history(job, seed)
    found = triples(job.comm, history.user_of_each(), history.items, history.values)
    assert found == sorted((*pair, value) for pair, value in last.items())


@pytest.mark.parametrize("seed", range(8))
def test_each_rating_is_in_one_cell_of_its_row_and_column(job, seed):
    history, last = random_history(job, seed)
    columns = Columns.balanced(job.comm, history.item_counts(), history.blocks)
    grid, seen = build_grid(job, history, columns, history.values, 0.2, seed), []
    grid.entries[:, 1] = columns.slots.argsort()[grid.entries[:, 1]]
    for row, users in enumerate(history.block_users()):
        for column, cuts in enumerate(grid.cuts[row]):
            cell = grid.entries[cuts[START] : cuts[END]]
            assert cuts[START] <= cuts[HELD] <= cuts[END]
            assert np.all((cell[:, 0] >= users.start) & (cell[:, 0] < users.stop))
            assert np.all(columns.of_item[cell[:, 1]] == column)
            seen += range(cuts[START], cuts[END])
    assert seen == list(range(len(grid.entries)))
    users, items, values = grid.entries.T
    found = triples(job.comm, users + history.users.start, items, values.view(np.float32))
    assert found == sorted((*pair, value) for pair, value in last.items())


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("blocks", [1, 2, 5, 12, 13])
@pytest.mark.parametrize("items", [10, 10**6])
def test_an_epoch_visits_each_cell_once_in_ring_order(job, blocks, threads, items):
    """Each column carries the list of the rows that it has met."""
    job = dataclasses.replace(job, threads=Threads(threads))
    rotation, own = Rotation(job, blocks, 10**9, items), job.comm.block(blocks)
    order = np.random.default_rng(blocks).permutation(blocks)
    columns, visited = Columns(job.comm, np.arange(blocks), blocks), {}
    met = np.full((len(columns.own), blocks), -1, np.float32)

    def work(rows, columns, held, shifts):
        for row, column, shift in zip(rows + own.start, columns, shifts, strict=True):
            held[column + shift, np.sum(held[column + shift] >= 0)] = row
            visited.setdefault(row, []).append(column)

    rotation.run(columns, order, met, work, changes=True)
    met = job.comm.concatenate(met)
    ring = np.arange(blocks)
    assert np.array_equal(met[order], (ring[:, None] - ring) % blocks)
    assert visited == {row: list(np.roll(order, -row)) for row in ring[own]}
    seen = []
    own_rows = columns.own[:, None].astype(np.float32)

    def look(rows, columns, held, shifts):
        assert np.array_equal(held[columns + shifts, 0], columns)
        seen.extend(zip(rows, columns, strict=True))

    rotation.run(columns, order, own_rows, look, changes=False)
    assert len(seen) == len(set(seen)) == blocks * len(ring[own])
    for phase in rotation.steps:
        mine = [(set(rows + own.start), set(positions)) for rows, positions in phase]
        for sets in zip(*(w for rank in job.comm.allgather(mine) for w in rank), strict=True):
            assert sum(map(len, sets)) == len(set().union(*sets))


@pytest.mark.parametrize("seed", range(4))
def test_a_negative_is_an_unrated_item_of_the_same_column(job, seed):
    history, last = random_history(job, seed)
    columns = Columns.random(job.comm, history.item_count, history.blocks, seed, epoch=3)
    negatives = columns.slots.argsort()[draw_negatives(job, history, columns, seed, epoch=3)]
    assert np.array_equal(columns.of_item[negatives], columns.of_item[history.items])
    drawn = triples(job.comm, history.user_of_each(), history.items, negatives)
    assert all(other == item or (user, other) not in last for user, item, other in drawn)
    assert any(other != item for _, item, other in drawn)


def test_columns_hold_equal_loads():
    counts = (10_000 / (20 + np.arange(2000))).astype(int)
    loads = np.bincount(Columns.balanced(Comm(), counts, 24).of_item, counts)
    assert loads.max() < 1.05 * loads.mean()


def test_the_grid_grows_with_the_data():
    sides = [automatic_blocks(10**power, 10**power // 100, 50_000) for power in range(4, 11)]
    assert sides == sorted(sides)
    assert sides[0] >= 4
    assert sides[-1] >= 1024
