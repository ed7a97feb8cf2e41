"""Ids and item factors that are spread over the ranks, and a model file that is read in part."""

import h5py
import numpy as np
import pytest

from lowrank_io.storage import checksums
from lowrank_io.table.columns import Numbers
from lowrank_io.table.texts import Texts
from mf_mpi.data.ids import Ids
from mf_mpi.model import ranking
from mf_mpi.model.model import Model
from tests.mf_mpi.helpers import Sample, planted, train

pytestmark = pytest.mark.distributed


def words(seed, count):
    """Texts with common starts, other scripts and repeats."""
    rng, pieces = np.random.default_rng(seed), ["a", "b", "é", "界", "https://shop/", "7", "\0x"]
    return [
        "".join(pieces[k] for k in rng.integers(7, size=rng.integers(1, 6))) for _ in range(count)
    ]


@pytest.mark.parametrize("count", [0, 1, 3000])
def test_ids_are_numbered_in_order_and_found_again(comm, count):
    every = words(0, count)
    mine, expected = every[comm.block(count)], sorted(set(every), key=lambda w: (len(w), w))
    ids, codes = Ids.numbered(comm, Texts.of(mine))
    assert ids.own.tolist() == expected[comm.block(len(expected))]
    assert ids.take(codes).tolist() == mine == [expected[code] for code in codes]
    asked, code_of = words(1 + comm.rank, 500), {word: n for n, word in enumerate(expected)}
    assert ids.codes(Texts.of(asked)).tolist() == [code_of.get(word, -1) for word in asked]

    longer, new_codes = ids.extended(*Ids.numbered(comm, Texts.of(asked)))
    assert longer.gathered().own.tolist()[: len(ids)] == expected
    assert longer.take(new_codes).tolist() == asked


@pytest.mark.parametrize("algorithm", ["svd", "svdpp", "bpr"])
def test_a_rank_holds_only_its_block_of_the_items(job, folder, algorithm):
    trained = train(job, planted(), algorithm, n_epochs=2)
    trained.save(folder / "m.h5")
    for model in (trained, Model.load(job.comm, folder / "m.h5")):
        held = [model.items.own, *model.factors.item_arrays().values()]
        assert set(map(len, held)) == {len(range(100)[job.comm.block(100)])}
        assert len(model.users.own) == len(range(120)[job.comm.block(120)])


def test_one_long_id_adds_only_its_length(job, folder):
    sample, sizes = planted(2000, 20), []
    for name in ("x", "x" * 1000):
        pairs = sample.pairs.astype(object)
        pairs[sample.pairs[:, 0] == 5, 0] = name
        train(job, Sample(pairs, sample.ratings), n_epochs=1).save(folder / "m.h5")
        sizes.append((folder / "m.h5").stat().st_size)
        assert Model.load(job.comm, folder / "m.h5").users.find([name, 7]).min() >= 0
    assert sizes[1] - sizes[0] < 6000  # with the headers of two arrays; padding would be 2 MB


def test_a_few_users_are_listed_for_without_reading_the_others(job, folder, monkeypatch):
    monkeypatch.setattr(checksums, "BLOCK_BYTES", 1024)
    model, path = train(job, planted(2000, 20), n_epochs=2), folder / "m.h5"
    model.save(path)

    def damage_the_middle():
        with h5py.File(path) as file:
            arrays = file["users/factors"], file["ratings/item"]
            middles = [rows.id.get_offset() + rows.nbytes // 2 for rows in arrays]
        with path.open("r+b") as file:
            for middle in middles:
                file.seek(middle)
                file.write(b"junk")

    job.comm.on_root(damage_the_middle)
    users = Texts.of(["1999", "nobody", "3"])
    found, expected = (
        ranking.recommend(job, each, users, ranking.Request(5)).columns()
        for each in (Model.load(job.comm, path, only=users), model)
    )
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integers_are_spelled_as_python_spells_them(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for values in ([low, high, 0, 9, 10, low, 100], [high, high - 3, high], [low + 5, low]):
        codes, texts = Numbers(np.array(values, dtype)).distinct_texts()
        assert texts.take(codes).tolist() == list(map(str, values))
        assert len(texts) == len(set(values))
