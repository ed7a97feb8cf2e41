"""Public logs of events, split once for all systems; the scorer; and rules that need no model.

Nothing here uses the product, so that it cannot flatter it.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.mf_data import Data
from lowrank_io.arrays import Array, tiles

DAY = 86_400
RETAIL_COLUMNS = {
    "user": "CustomerID",
    "item": "StockCode",
    "rating": "Quantity",
    "time": "InvoiceDate",
}
RETAIL_TEST_FROM = "2011-11-12"  # the last 28 days
BEST_SELLING_DAYS = 14
# The separator, and whether there is a header. A random fifth of the pairs is tested.
SHUFFLED = {
    "lastfm": ("lastfm.dat", "\t", 0),
    "ml-100k": ("ml-100k.data", "\t", None),
    "ml-1m": ("ml-1m.txt.gz", " ", None),
}


@dataclass
class Log:
    """Tables of user, item and perhaps rating and time. Ids are 0, 1, 2 and so on."""

    training: pd.DataFrame
    test: pd.DataFrame

    @classmethod
    def named(cls, name: str, scratch: str) -> Log:
        def write(path: Path) -> None:
            pd.to_pickle(_split(name), path)

        return cls(*pd.read_pickle(Data(name, scratch).cached(".log.pickle", write)))

    @cached_property
    def shape(self) -> tuple[int, int]:
        users, items = (max(self.training[c].max(), self.test[c].max()) for c in ("user", "item"))
        return int(users) + 1, int(items) + 1

    def counts(self, rows: pd.DataFrame) -> Any:
        """Count each pair's lines, but for returns."""
        rows = rows[rows["rating"] > 0] if "rating" in rows else rows
        ones = np.ones(len(rows), np.float32)
        return sparse.csr_matrix((ones, (rows["user"], rows["item"])), self.shape)

    @cached_property
    def past(self) -> Any:
        return self.counts(self.training)

    def relevant(self, repeats: bool) -> Any:
        later = self.counts(self.test) > 0
        return later if repeats else later > (self.past > 0)

    def judges(self, repeats: bool) -> Array:
        """Return the users with an earlier event and a relevant later one."""
        return np.flatnonzero(self.past.getnnz(axis=1) * self.relevant(repeats).getnnz(axis=1))

    def score(self, lists: Array, repeats: bool) -> dict[str, float]:
        """Judge a list for each of `judges`; −1 is an empty place."""
        relevant, length = self.relevant(repeats), lists.shape[1]
        gains, recall, ndcg = 1 / np.log2(2 + np.arange(length)), [], []
        for user, listed in zip(self.judges(repeats), lists, strict=True):
            wanted = relevant.indices[relevant.indptr[user] : relevant.indptr[user + 1]]
            hits = (listed[:, None] == wanted).any(axis=1)
            recall.append(hits.sum() / len(wanted))
            ndcg.append(gains[hits].sum() / gains[: len(wanted)].sum())
        return {"recall": float(np.mean(recall)), "ndcg": float(np.mean(ndcg))}

    def by_rule(self, rule: str, repeats: bool, length: int) -> Array:
        """List the best-sellers of `all time` or of the last `fortnight`, or the user's `own`."""
        rows, users, lists = self.training, self.judges(repeats), []
        if rule != "all time":
            rows = rows[rows["time"] > rows["time"].max() - BEST_SELLING_DAYS * DAY]
        sold = np.asarray(self.counts(rows).sum(axis=0)).ravel()
        for part in tiles(len(users), 256):
            own = self.past[users[part]].toarray()
            scores = sold / (1 + sold.max()) + (own if rule == "own" else 0 * own)
            scores[(own > 0) & (not repeats)] = -1
            best = np.argpartition(-scores, length, axis=1)[:, :length]
            order = np.argsort(-np.take_along_axis(scores, best, 1), axis=1)
            lists.append(np.take_along_axis(best, order, 1))
        return np.concatenate(lists)


def public_file(name: str) -> str:
    return os.path.join(os.environ["LOWRANK_DATA"], "ratings", name)


def _split(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    if name == "gowalla":
        training, test = (
            pd.read_csv(public_file(f"gowalla-{side}.txt.xz"), sep=" ", names=["user", "item"])
            for side in ("train", "test")
        )
        return training, test
    if name == "retail":
        rows = pd.read_csv(public_file("online-retail.csv.xz"))[list(RETAIL_COLUMNS.values())]
        rows = rows.set_axis(list(RETAIL_COLUMNS), axis=1).dropna()
        rows["time"] = (pd.to_datetime(rows["time"]) - pd.Timestamp(0)).dt.total_seconds()
        tested = rows["time"] >= pd.Timestamp(RETAIL_TEST_FROM).timestamp()
    else:
        file, separator, header = SHUFFLED[name]
        rows = pd.read_csv(public_file(file), sep=separator, header=header).iloc[:, :3]
        rows = rows.set_axis(["user", "item", "rating"], axis=1)
        rows = rows if name == "lastfm" else rows.drop(columns="rating")
        tested = np.random.default_rng(0).random(len(rows)) < 0.2
    rows = rows.assign(user=pd.factorize(rows["user"])[0], item=pd.factorize(rows["item"])[0])
    return rows[~tested], rows[tested]
