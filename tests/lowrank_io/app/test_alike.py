"""What the two programs do in the same way."""

import math
import pickle
import pickletools

import pandas as pd
import pytest

from lowrank_io.app import search
from lowrank_io.storage.checkpoint import Checkpoint
from mf_mpi import SVD
from psvm_mpi import PSVMClassifier
from tests.launch import ROOT, mf, psvm

STORED = ROOT / "tests/lowrank_io/format-1"
ROWS, RATINGS = STORED / "rows.csv", STORED / "ratings.csv"
PROGRAMS = {"svm": (psvm, [ROWS, "--y", "y"]), "mf": (mf, [RATINGS])}
C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.mark.parametrize("name", PROGRAMS)
def test_summaries_have_one_layout_in_any_environment(tmp_path, name):
    run, data = PROGRAMS[name]
    env = C_LOCALE | {"NUMBA_DISABLE_JIT": "1"}
    shown = run("train", *data, "--model", "größe.h5", "--threads", 1, cwd=tmp_path, env=env).stdout
    lines = dict(line.split("  ", 1) for line in shown.split("\n\n")[0].splitlines())
    assert [*lines][:2] == ["Learned", "Quality"]
    assert [*lines][-4:] == ["Seconds", "Ranks", "Reproduce with", "Saved"]
    assert "1 rank × 1 thread," in lines["Ranks"] and "--seed 0" in lines["Reproduce with"]
    assert lines["Saved"].strip() == "größe.h5" and (tmp_path / "größe.h5").exists()
    folds = run("cv", *data, "--folds", 2).stdout.splitlines()
    assert " alone gets " in folds[0]
    assert [line.split()[0] for line in folds[2:7]] == ["fold", "1", "2", "mean", "Seed:"]


@pytest.mark.parametrize(
    ("name", "words", "ranks"),
    [
        ("svm", "--checkpoint-interval 5", 3),
        ("mf", "--checkpoint-interval 5", 0),
        ("svm", "--nu 0.1 --task regress", 3),
        ("svm", "--nu 0.1 --task regress", 0),
        ("svm", "--epsilon 2", 0),
        ("mf", "--first-index 0", 3),
        ("svm", "--degree 2", 0),
        ("svm", "--gamma 2 --kernel-type linear", 0),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(tmp_path, name, words, ranks):
    run, data = PROGRAMS[name]
    message = run.refusal("train", *data, "--model", tmp_path / "m.h5", *words.split(), ranks=ranks)
    assert f"({words.split()[0]}) does not apply" in message


@pytest.mark.parametrize("run", [psvm, mf], ids=PROGRAMS)
def test_generate_writes_only_hdf5(tmp_path, run):
    assert "must end in .h5" in run.refusal("generate", tmp_path / "data.csv")


@pytest.mark.parametrize(("kind", "path"), [(PSVMClassifier, ROWS), (SVD, RATINGS)])
def test_a_pickle_names_no_internal_module(kind, path):
    table = pd.read_csv(path)
    model = kind().fit(X := table.iloc[:, :2], table.iloc[:, 2])
    content = pickle.dumps(model)
    texts = {value for _, value, _ in pickletools.genops(content) if isinstance(value, str)}
    ours = {text for text in texts if text.startswith(("lowrank_io", "psvm_mpi", "mf_mpi"))}
    assert ours == {"psvm_mpi" if kind is PSVMClassifier else "mf_mpi"}
    assert (pickle.loads(content).predict(X) == model.predict(X)).all()


def test_a_search_skips_undefined_scores_and_repeats_a_warning_once(job):
    scores = {"never": [math.nan] * 2, "poor": [3, 5], "once": [math.nan, 2], "tied": [1, 3]}

    def prepare(fold):
        def score(quiet, batch, _):
            if batch[0]["name"] == "poor":
                quiet.progress.warn("It is poor.")
            return [{"rmse": scores[batch[0]["name"]][fold]}]

        return score

    trials = search.trials_of({"name": scores}, fixed=())
    found = search.score_folds(job, Checkpoint(), 2, [[trial] for trial in trials], prepare)
    assert search.choose(trials, found, "rmse")[0] == {"name": "once"}
    assert job.progress.warnings == ["In 2 of 8 fits: It is poor."]


def test_a_converted_file_is_not_relabelled_twice(tmp_path):
    swap = "--y", "y", "--relabel", "in", "out", "--relabel", "out", "in"
    psvm("convert", ROWS, "rows.h5", *swap, cwd=tmp_path)
    psvm("train", "rows.h5", "--model", "m.h5", cwd=tmp_path)
    text, converted = (psvm.json("evaluate", "m.h5", f, cwd=tmp_path) for f in (ROWS, "rows.h5"))
    assert text["accuracy"] == converted["accuracy"] > 0.8
