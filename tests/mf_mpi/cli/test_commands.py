"""mf-mpi as its users run it."""

import io
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

from lowrank_io.app.parser import parse
from mf_mpi.cli.program import PROGRAM
from tests.launch import mf
from tests.mf_mpi.helpers import FACTORS, planted

TRAINING, TEST = planted().split()
SMALL = "--n-factors", FACTORS, "--seed", 1


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    TRAINING.write(folder / "train.csv", "user,item,rating")
    TEST.write(folder / "test.csv", "user,item,rating")
    (folder / "pairs.csv").write_text("user,item\n3,4\nnobody,4\n5,6\n")
    (folder / "bad.csv").write_text("user,item,rating\n1,2,3\n1,3,four\n")
    mf("train", "train.csv", "--model", "model.h5", *SMALL, cwd=folder)
    return folder


def table(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"user": str, "item": str})


def test_the_printed_options_train_the_same_model_on_three_ranks(files):
    shown = mf("show", "model.h5", cwd=files).stdout
    options = next(line for line in shown.splitlines() if line.startswith("Reproduce")).split()[2:]
    summary = mf.json("train", "train.csv", "--model", "three.h5", *options, ranks=3, cwd=files)
    counts = [summary[key] for key in ("ratings", "users", "items", "ranks", "seed", "resumed")]
    assert counts == [len(TRAINING.pairs), 120, 100, 3, 1, False]
    assert len(summary["curve"]) == summary["epochs"]
    assert {"read", "fit", "total"} <= summary["seconds"].keys()
    with h5py.File(files / "model.h5") as one, h5py.File(files / "three.h5") as three:
        for group in ("users", "items", "ratings"):
            assert all(np.array_equal(one[group][name], three[group][name]) for name in one[group])


def test_predict_and_evaluate_agree(files):
    found = table(mf("predict", "model.h5", "test.csv", ranks=2, cwd=files))
    assert list(found) == ["user", "item", "predict", "known"]
    assert np.array_equal(found[["user", "item"]].astype(int), TEST.pairs)
    figures = mf.json("evaluate", "model.h5", "test.csv", "--top", 5, cwd=files)
    assert figures["rmse"] == pytest.approx(
        np.sqrt(np.mean((found["predict"] - TEST.ratings) ** 2))
    )
    assert 0 < figures["ndcg"] < 1


def test_recommend_and_similar(files):
    (files / "users.txt").write_text("7\n\nnobody\n")
    asked = "--users-file", "users.txt", "--top", 2
    found = table(mf("recommend", "model.h5", *asked, ranks=3, cwd=files))
    assert list(found) == ["user", "rank", "item", "score", "known"]
    assert (
        found[["user", "known"]].to_numpy().tolist() == [["7", True]] * 2 + [["nobody", False]] * 2
    )
    mf("similar", "model.h5", "--top", 3, "--output", "near.parquet", cwd=files)
    near = pd.read_parquet(files / "near.parquet")
    assert (list(near), len(near)) == (["item", "rank", "neighbor", "score"], 300)


def test_update_may_replace_its_model(files):
    shutil.copy(files / "model.h5", files / "daily.h5")
    words = "update", "daily.h5", "test.csv", "--model", "daily.h5"
    assert mf.json(*words, ranks=2, cwd=files)["changed_ratings"] == len(TEST.pairs)
    assert "0 new or changed ratings" in mf(*words, "--factors-only", cwd=files).stdout
    assert "--factors-only" in mf.refusal(*words, cwd=files)


def test_generate_cv_and_tune(tmp_path):
    mf("generate", "r.h5", "--users", 600, "--items", 90, "--ratings", 9000, ranks=2, cwd=tmp_path)
    folds = mf.json("cv", "r.h5", "--folds", 3, *SMALL, cwd=tmp_path)
    assert folds["rmse"] == pytest.approx(np.mean([fold["rmse"] for fold in folds["folds"]]))
    more = "--model", "m.h5", "--folds", 3, "--checkpoint", "c.h5", "--checkpoint-interval", 0
    tuned = mf.json("tune", "r.h5", *more, *SMALL, ranks=2, cwd=tmp_path)
    assert tuned["trials"][0] == {"reg_all": -1, "rmse": pytest.approx(folds["rmse"])}
    assert tuned["score"] == min(trial["rmse"] for trial in tuned["trials"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.h5", "r.h5"]


def test_a_dry_run_plans_and_writes_nothing(files):
    words = "train", "train.csv", "--model", "none.h5", "--dry-run", "--ranks", 16
    plan = mf.json(*words, "--memory", "1G", cwd=files)
    assert [plan[key] for key in ("ranks", "blocks", "idle_ranks", "fits")] == [16, 12, 4, True]
    assert not (files / "none.h5").exists()


@pytest.mark.parametrize(
    ("words", "cause", "ranks"),
    [
        ("train absent.csv --model model.h5", "absent.csv", 2),
        ("train bad.csv --model model.h5", "line 3", 3),
        ("train pairs.csv --model model.h5 --algorithm svd", "--algorithm als", 2),
        ("train train.csv --model model.h5 --half-life 7", "does not apply to svd", 0),
        ("recommend model.h5 --users 1 --basket 2", "only one of", 0),
        ("train train.csv --model model.h5 --n-factors 0", "--n-factors", 0),
        ("train train.csv --model model.h5 --k 5", "does not apply to svd", 0),
        ("tune train.csv --model model.h5 --metric auc", "--metric", 0),
        ("cv train.csv --split time", "timestamps", 0),
        ("similar model.h5 --items 1000", "no item '1000'", 2),
        ("evaluate model.h5 pairs.csv", "no ratings", 0),
        ("generate r.h5 --users 2 --items 2 --ratings 5", "at most 4", 0),
    ],
)
def test_bad_input_is_refused_and_the_model_kept(files, words, cause, ranks):
    before = (files / "model.h5").read_bytes()
    assert cause in mf.refusal(*words.split(), ranks=ranks, cwd=files)
    assert (files / "model.h5").read_bytes() == before


@pytest.mark.parametrize("command", PROGRAM.commands, ids=lambda command: command.name)
def test_the_example_in_each_help_parses(command):
    assert parse(PROGRAM, [command.name, *command.example.split()])[0] is command
