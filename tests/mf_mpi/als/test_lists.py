"""Filters, repeats, baskets, explanations and single requests, against brute force."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.threads import Threads
from mf_mpi import ALS, BPR, KNN, NMF, SVD, Frame, load
from mf_mpi.model.top_k import Scanner, Seen, top_of_product
from tests.launch import mf
from tests.mf_mpi.als.logs import FUTURE, LOG, PAST, WEIGHTS, pairs_of
from tests.mf_mpi.helpers import FACTORS, dense_scores, planted

SAMPLE = planted()
RATINGS = pd.DataFrame(SAMPLE.pairs, columns=["user", "item"]).assign(rating=SAMPLE.ratings)
PAIRS = LOG[["user", "item"]].drop_duplicates()
ESTIMATORS = {
    "als": (ALS(n_factors=FACTORS, **WEIGHTS), PAST),
    "bpr": (BPR(n_factors=FACTORS, n_epochs=40), PAST),
    "svd": (SVD(n_factors=FACTORS), RATINGS),
    "nmf": (NMF(n_factors=FACTORS), RATINGS),
    "knn": (KNN(user_based=False, k=5), RATINGS),
}
FILTERS = {"items": [*range(60), "unheard of"], "exclude": np.arange(50, 70)}


@functools.cache
def fitted(name):
    estimator, table = ESTIMATORS[name]
    return clone(estimator).set_params(comm=Comm()).fit(table)


def had(model, user):
    return pairs_of(model.model_).loc[user]


def link_scores(model, user):
    """By their definition. The shop has so few items that no link is cut."""
    history, terms = model.model_.history.positive(), model.model_.terms
    W = np.zeros((history.user_count, history.item_count))
    W[history.user_of_each(), history.items] = terms.weighting.weights(history)
    L = (W > 0) / np.sqrt(np.outer(np.sum(W > 0, 1), np.sum(W > 0, 0)).clip(1))
    links = (L.T @ L) * (1 - np.eye(L.shape[1])) * terms.trend * model.link_weight
    return pd.Series(W[model.model_.users.find(user)[0]] @ links, model.item_ids_.astype(int))


@pytest.mark.parametrize("length", [1, 7, 3000])
def test_heaps_and_the_scan_find_the_largest_with_ties_to_the_lower(length):
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-300, 300, (n, 5)).astype(np.float32) for n in (3, 1500))
    right, bias = (
        np.vstack([right, right]),
        np.where(rng.random(3000) < 0.1, -np.inf, np.float32(1)),
    )
    scores = left @ right.T + bias
    top = top_of_product(Threads(), left, right, bias, Seen.nothing(3), length)
    for row, best in enumerate(np.argsort(-scores, axis=1, kind="stable")[:, :length]):
        expected = best[scores[row, best] > -np.inf]
        assert top.columns[row].tolist() == [*expected, *[-1] * (length - len(expected))]
        columns, found = Scanner(right).top(left[row], bias, length)
        assert columns.tolist() == expected.tolist()
        assert found.tolist() == scores[row, expected].tolist()


@pytest.mark.parametrize("include_seen", [False, True])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_filtered_lists_equal_brute_force_and_top_equals_them(name, include_seen):
    model, asked = fitted(name), FILTERS | {"n": 8, "include_seen": include_seen}
    for user, rows in model.recommend([5, "x"], **asked).to_pandas().groupby("user"):
        items, found = model.top(user, **asked)
        assert items.tolist() == rows["item"].tolist()
        np.testing.assert_allclose(found, rows["score"], atol=1e-5)
        assert len(items) == 8
        assert items.astype(int).max() < 50
    ids, own = model.item_ids_.astype(int), had(model, 5)
    if name == "knn":
        scores = pd.Series(model.predict([[5, item] for item in ids]), ids)
    else:
        scores = pd.Series(dense_scores(model.model_)[model.model_.users.find(5)[0]], ids)
    if name == "als":
        scores += link_scores(model, 5)[ids]
        scores[own.index] += 0.5 * own["counts"] * (own["values"] > 0)
    allowed = scores[(ids < 50) & (include_seen | ~np.isin(ids, own.index))]
    items, found = model.top(5, **asked)
    np.testing.assert_allclose(found, allowed.nlargest(8), atol=1e-5)
    np.testing.assert_allclose(found, allowed[items.astype(int)], atol=1e-5)
    assert len(model.top(5, items=[])[0]) == 0


def test_a_basket_is_a_user_who_has_just_those_items():
    model, counts = (
        ALS(n_factors=FACTORS, n_epochs=40, smoothing=0, link_weight=0.3).fit(PAIRS),
        PAIRS["user"].value_counts(),
    )
    for user in (5, counts.idxmin(), counts.idxmax()):
        basket = [*had(model, user).index, "unheard of"]
        ours, theirs = model.top(basket=basket), model.top(user)
        np.testing.assert_allclose(ours[1], theirs[1], atol=5e-3)
        assert model.recommend(basket=basket).to_pandas()["item"].tolist() == ours[0].tolist()
    with pytest.warns(UserWarning, match="knows none of the items"):
        strange = model.recommend(basket=["unheard of"]).to_pandas()
    assert not strange["known"].any()
    assert strange["item"].tolist() == model.top("nobody")[0].tolist()


@pytest.mark.parametrize("name", ["bpr", "svd", "nmf"])
def test_a_basket_of_a_users_favourites_gets_lists_that_suit_them(name):
    model, means = fitted(name), []
    scores, codes = dense_scores(model.model_), model.model_.items.find
    for own in scores[:40]:
        favourites, ideal = np.split(np.argsort(-own)[:9], [4])
        usual = [item for item in np.argsort(-scores.mean(axis=0)) if item not in favourites][:5]
        listed = codes(model.top(basket=model.item_ids_[favourites], n=5)[0])
        means.append([own[items].mean() for items in (usual, listed, ideal)])
    usual, listed, ideal = np.mean(means, axis=0)
    assert listed - usual > 0.6 * (ideal - usual)


def test_the_reasons_are_the_past_items_that_add_most():
    model = ALS(n_factors=FACTORS).fit(PAIRS)
    table, options = model.recommend([5, "x"], 3, explain=True).to_pandas(), model.model_.options
    Q, own = model.item_factors_.astype(float), model.model_.items.find(had(model, 5).index)
    system = options.unseen_weight * Q.T @ Q + options.reg_all * np.eye(FACTORS) + Q[own].T @ Q[own]
    added = Q[model.model_.items.find(table["item"][:3])] @ np.linalg.solve(system, Q[own].T)
    np.testing.assert_allclose(added.sum(axis=1), table["score"][:3], atol=5e-3)
    reasons = table.filter(like="because").fillna("").to_numpy()
    assert reasons[:3].tolist() == model.item_ids_[own[np.argsort(-added)[:, :3]]].tolist()
    assert set(reasons[3:].flat) == {""}


def test_a_rating_model_gives_liked_items_as_reasons():
    model = fitted("svd")
    reasons = model.recommend([5], explain=True).to_pandas()["because_1"].astype(int)
    assert had(model, 5)["values"][reasons].mean() > had(model, 5)["values"].mean() + 0.3


def test_threads_get_the_same_lists_and_change_nothing():
    model = pickle.loads(pickle.dumps(fitted("als")))
    before = pickle.dumps(model)

    def ask(n):
        found = model.top(n % 400, exclude=[n % 90]) if n % 2 else model.top(basket=[n % 90, 3])
        return [column.tolist() for column in found]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(600))) == list(map(ask, range(600)))
    assert pickle.dumps(model) == before


def test_a_user_who_returned_everything_gets_the_popular_items():
    extra = pd.DataFrame({"user": 999, "item": 3, "quantity": [2, -2], "time": LOG["time"].max()})
    model = ALS(n_factors=FACTORS, **WEIGHTS).fit(pd.concat([LOG, extra]))
    assert model.top(999, 80)[0].tolist() == model.top("x", 80, exclude=[3])[0].tolist()
    assert not model.recommend([999]).to_pandas()["known"].any()


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("als", lambda model: model.top(), "either a user or a basket"),
        ("als", lambda model: model.top([1, 2]), "one user"),
        ("als", lambda model: model.top(1, n=0), "at least 1"),
        ("knn", lambda model: model.top(basket=[1]), "no item factors"),
        ("knn", lambda model: model.recommend([1], explain=True), "no item factors"),
    ],
)
def test_refusals(name, call, message):
    with pytest.raises(InputError, match=message):
        call(fitted(name))


@pytest.mark.parametrize("include_seen", [False, True])
def test_scores_stand_beside_the_most_popular_and_miss_only_what_could_be_listed(include_seen):
    model, each = fitted("als"), []
    figures = model.evaluate(FUTURE, top=5, include_seen=include_seen)
    past = pairs_of(model.model_).reset_index()
    counts = past[past["values"] > 0]["item"].value_counts().sort_index()
    popular = counts.sort_values(ascending=False, kind="stable").index
    later = FUTURE.groupby(["user", "item"])["quantity"].sum().reset_index().query("quantity > 0")
    for user, rows in later.groupby("user"):
        barred = set() if include_seen else set(past["item"][past["user"] == user])
        if wanted := set(rows["item"]) - barred:
            ours = model.top(user, 5, include_seen=include_seen)[0].astype(int)
            lists = ours, [item for item in popular if item not in barred][:5]
            each.append([len(wanted & set(listed)) / len(wanted) for listed in lists])
    assert [figures["recall"], figures["popular_recall"]] == pytest.approx(np.mean(each, axis=0))
    assert figures["lists"] == len(each)


@pytest.mark.distributed
@pytest.mark.parametrize("name", ["als", "knn"])
def test_a_spread_model_gives_the_same_lists(comm, name):
    estimator, table = ESTIMATORS[name]
    frame = Frame.from_local(table[comm.block(len(table))], comm=comm)
    spread, whole = clone(estimator).fit(frame), fitted(name)
    for user in (0, 119, "x"):
        assert spread.top(user, **FILTERS)[0].tolist() == whole.top(user, **FILTERS)[0].tolist()
    asks = [{"users": [119, "x", 0], "include_seen": True}]
    if name == "als":
        asks += [{"users": [399, "x", 0], "explain": True}, {"basket": [1, 2], "explain": True}]
    for ask in asks:
        tables = (model.recommend(**ask, **FILTERS).to_pandas() for model in (spread, whole))
        pd.testing.assert_frame_equal(*tables, atol=1e-5)


def test_the_commands_agree_with_the_calls(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "stock.txt").write_text("\n".join(map(str, FILTERS["items"])))
    (tmp_path / "banned.txt").write_text("\n".join(map(str, FILTERS["exclude"])))
    trained = mf.json(
        "train", "log.csv", "--model", "m.h5", "--n-factors", 8, ranks=2, cwd=tmp_path
    )
    model = load(tmp_path / "m.h5")
    assert trained["algorithm"] == "als"
    assert np.array_equal(model.item_factors_, ALS(n_factors=8).fit(LOG).item_factors_)
    words = "--items-file", "stock.txt", "--exclude-file", "banned.txt", "--output", "out.csv"
    mf("recommend", "m.h5", "--basket", 1, 2, "--include-seen", *words, ranks=2, cwd=tmp_path)
    expected = model.top(basket=[1, 2], include_seen=True, **FILTERS)[0].astype(int)
    assert pd.read_csv(tmp_path / "out.csv")["item"].tolist() == expected.tolist()
    for side in ("user", "item"):
        mf("export", "m.h5", "--side", f"{side}s", "--output", "out.csv", ranks=2, cwd=tmp_path)
        table = pd.read_csv(tmp_path / "out.csv", dtype={side: str})
        assert table[side].tolist() == getattr(model, f"{side}_ids_").tolist()
        factors = table.filter(like="factor").to_numpy(np.float32)
        assert np.array_equal(factors, getattr(model, f"{side}_factors_"))
