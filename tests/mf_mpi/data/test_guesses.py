"""A guess is checked against the data, and remembered."""

from argparse import Namespace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lowrank_io.app.parser import parse
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from lowrank_io.shared_options import ReadOptions
from lowrank_io.table.texts import Texts
from mf_mpi import SVD, import_file, load
from mf_mpi.cli import fitting, using, writing
from mf_mpi.cli.program import PROGRAM
from mf_mpi.data.dataset import as_dataset
from mf_mpi.data.id_spelling import as_ids
from mf_mpi.data.ids import Ids
from mf_mpi.data.ratings import as_ratings, read_ratings
from mf_mpi.model.model import Model
from mf_mpi.training.update import update
from tests.data_files import whole
from tests.mf_mpi.data.test_ratings import read, triples
from tests.mf_mpi.helpers import FACTORS, Sample, planted, rows, train

pytestmark = pytest.mark.distributed

SAMPLE = planted(60, 40)
LOG = pd.DataFrame(SAMPLE.pairs + np.array([1000, 0]), columns=["listener", "tune"]).assign(
    taste=np.rint(SAMPLE.ratings).clip(1, 5).astype(int)
)
TIMES = 1_700_000_000 + 60 * np.arange(len(LOG))
WIDE = LOG.pivot_table(index="listener", columns="tune", values="taste")


def csv(table, header=True):
    return table.to_csv(index=False, header=header)


def run(job, handler, *words):
    return handler(job, parse(PROGRAM, [handler.__name__, *map(str, words)])[1]).figures


def stored(job, ratings):
    history = as_dataset(job, ratings).history
    return whole(job.comm, history.values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            csv(LOG.reset_index(names="entry").rename(columns={"taste": "rating"})),
            "repeats.*--user",
        ),
        (csv(LOG.reset_index(), False), "repeats.*--user"),
        (csv(WIDE.fillna(99).astype(int), False), "users-by-items"),
        (csv(WIDE.fillna(0).astype(int).iloc[:, :5], False), "users-by-items"),
        (csv(LOG.assign(taste=TIMES), False), "Unix times.*--time C3"),
        (csv(LOG.assign(taste=TIMES * 1000)), "Unix times"),
        (f"60,40,{len(LOG)}\n" + csv(LOG, False), "line 1: .* unlike the rest.*--skip-rows"),
        (csv("x" + LOG[["listener", "tune"]].astype(str)), "line 1: .* unlike the rest.*--header"),
    ],
    ids=["numbered", "numbered, bare", "wide", "narrow", "times", "ms", "sizes", "header"],
)
def test_implausible_positions_are_refused(files, text, message):
    with pytest.raises(InputError, match=message):
        read(files, text)


def test_plausible_positions_and_named_columns_pass(files):
    assert (
        len(
            read(
                files, csv(LOG.reset_index()), user="listener", item="tune", rating="taste"
            ).user_ids
        )
        == 60
    )
    assert (
        len(read(files, csv(LOG.assign(taste=LOG["taste"] + 1_700_000_000), False)).user_ids) == 60
    )
    assert len(triples(read(files, "a,x,1\nb,y,5\nc,z,3\n"))) == 3


@pytest.mark.parametrize("table", [WIDE, WIDE.reset_index(), WIDE.iloc[:, :3], WIDE.to_numpy()])
def test_a_pivoted_table_is_refused(job, table):
    with pytest.raises(InputError, match="users-by-items"):
        as_ratings(job, table)


def test_commands_read_as_training_did(files):
    job, model = files.job, files.folder / "model.h5"
    worded = LOG.assign(taste=LOG["taste"].replace({5: "top", 1: -1}), rating=9)
    named = "--user", "listener", "--item", "tune", "--rating", "taste"
    reading = "--na-values", "-1", "--relabel", "top", "5"
    straight, turned = (
        files.write(csv(worded), "a.csv"),
        files.write(csv(worded.iloc[:, ::-1]), "b.csv"),
    )
    small = "--n-factors", FACTORS, "--validation-frame", turned, "--n-epochs", 4
    trained = run(job, fitting.train, straight, "--model", model, *named, *reading, *small)
    assert trained["ratings"] == (LOG["taste"] > 1).sum()
    assert Model.load(job.comm, model).clip == (2, 5)
    one, other = (run(job, using.evaluate, model, path) for path in (straight, turned))
    assert (one["rmse"], one["rows"]) == (other["rmse"], trained["ratings"])
    assert run(job, fitting.update, model, turned, "--model", model)["changed_ratings"] == 0


def test_positions_are_remembered_too(files):
    job, model, path = (
        files.job,
        files.folder / "m.h5",
        files.write(csv(LOG.iloc[:, [1, 0, 2]], False)),
    )
    named = "--user", "C2", "--item", "C1", "--n-factors", FACTORS
    run(job, fitting.train, path, "--model", model, *named)
    assert run(job, using.evaluate, model, path)["unknown_share"] == 0
    timed = files.write("25,1047,3,1700000000\n", "timed.csv")
    assert run(job, using.evaluate, model, timed)["unknown_share"] == 0
    with pytest.raises(InputError, match="look swapped"):
        run(job, fitting.update, model, files.write("2000,25,3\n", "new.csv"), "--model", model)
    loaded, pairs = load(model), LOG.iloc[:, :2].to_numpy()
    assert loaded.evaluate(pairs, LOG["taste"])["unknown_share"] == 0
    assert loaded.evaluate(import_file(path))["unknown_share"] == 0


def test_estimators_read_as_training_did(folder):
    model = SVD(n_factors=FACTORS, user="listener", item="tune", rating="taste").fit(LOG)
    model.save(folder / "model.h5")
    expected = model.predict(LOG)
    for each in (model, load(folder / "model.h5")):
        for data in (LOG[["tune", "listener"]], LOG[["listener", "tune"]].to_numpy()):
            assert np.array_equal(each.predict(data), expected)


def test_a_swapped_update_is_refused(files):
    job, apart = files.job, Sample(LOG.iloc[:, :2].to_numpy(), SAMPLE.ratings)
    model, alike = train(job, apart, n_epochs=2), train(job, SAMPLE, n_epochs=2)
    for text in ("25,1047,3\n", "tune,listener,r\n25,1047,3\n", "25,2000,3\n11,2001,4\n"):
        with pytest.raises(InputError, match=r"look swapped.*--user and --item"):
            update(job, model, read(files, text))
    many = train(job, planted(200, 40), n_epochs=2)
    with pytest.raises(InputError, match="look swapped"):
        update(
            job,
            many,
            read(files, csv(pd.DataFrame(planted(200, 40).pairs[:, ::-1]).assign(r=3), False)),
        )
    insisted = read(files, "25,1047,3\n", user="C1", item="C2")
    assert update(job, model, insisted).summary["update"]["new_users"] == 1
    for each, text in ((model, "2000,25,3\n2001,77,1\n"), (alike, "3,45,1\n61,2,4\n4,5,1\n")):
        assert update(job, each, read(files, text)).summary["update"]["new_items"] == 1


def test_of_a_repeated_pair_the_latest_counts(files):
    job, output = files.job, files.folder / "log.h5"
    text = "user,item,rating,timestamp\n1,1,1,30\n1,2,2,10\n2,1,3,5\n1,1,4,20\n1,2,5,10\n2,1,6,\n"
    path = files.write(text)
    writing.convert(job, Namespace(data=[path], output=output))
    for each in (path, output):
        assert stored(job, read_ratings(job, each, ReadOptions())) == [1, 5, 3]
    updated = update(job, train(job, Sample(np.array([[1, 1]]), [9.0])), read(files, text))
    assert whole(job.comm, updated.history.values) == [1, 5, 3]
    assert stored(job, read(files, "1,1,1\n1,1,4\n")) == [4]
    with pytest.raises(InputError, match=r"latest rating counts.*--date-format"):
        stored(job, read(files, "user,item,rating,date\n1,1,1,1/2/2024\n1,1,2,2/1/2024\n"))


def test_an_id_means_the_same_everywhere(files):
    written = ["17850.0", "guest", "1.0", "1", "007", "1e+05", "1.10", "2.5e+01", "12e45"]
    meant = ["17850", "guest", "1", "1", "007", "100000", "1.10", "25", "12e45"]
    ratings = read(files, "user,item\n" + "".join(f"{user},x\n" for user in written))
    assert [user for user, _ in triples(ratings)] == as_ids(written).tolist() == meant
    assert Ids.of(Comm(), Texts.of(["1.0", "guest"])).codes(as_ids(["1.0", 1, "01"])).tolist() == [
        0,
        0,
        -1,
    ]
    model, lists = files.folder / "model.h5", files.folder / "lists.csv"
    train(files.job, SAMPLE, n_epochs=2).save(model)
    for asked in (("--users", "7.0"), ("--users-file", files.write("7.0\n", "users.txt"))):
        run(files.job, using.recommend, model, *asked, "--output", lists)
        assert pd.read_csv(lists)["known"].all()


@pytest.mark.parametrize("text", ["1.23457E+15", "1.23457e+06", "9007199254740992.0", "1E+15"])
def test_a_written_id_that_has_lost_digits_is_refused(files, text):
    with pytest.raises(InputError, match=r"line 3: the id .* has lost digits"):
        read(files, f"user,item\n1,1\n{text},2\n")
    with pytest.raises(InputError, match="lost digits"):
        as_ids([text])


@pytest.mark.parametrize("large", [np.float32(2**24), np.float64(2**53)])
def test_a_float_id_beyond_its_whole_numbers_is_refused(job, large):
    pairs = np.array([[1, 1], [large, 2]], large.dtype)
    with pytest.raises(InputError, match="lost digits"):
        rows(job, Sample(pairs, [1, 2]))
    with pytest.raises(InputError, match="lost digits"):
        as_ids(pairs[:, 0])
    assert len(rows(job, Sample(pairs - 1, [1, 2])).user_ids) == 2


def test_the_data_sets_of_surprise(job):
    dataset = SimpleNamespace(raw_ratings=[("ann", 7, 4.0, None), ("bob", 8, 2.0, None)])
    trainset = SimpleNamespace(
        all_ratings=lambda: iter([(0, 0, 4.0), (1, 1, 2.0)]),
        to_raw_uid=["ann", "bob"].__getitem__,
        to_raw_iid=[7, 8].__getitem__,
    )
    for data in (dataset, trainset):
        assert triples(as_ratings(job, data)) == [("ann", "7", 4), ("bob", "8", 2)]
