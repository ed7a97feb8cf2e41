"""A small shop's log, and training on it."""

import numpy as np
import pandas as pd

from mf_mpi.data.dataset import as_dataset
from mf_mpi.data.ratings import as_ratings
from mf_mpi.training.fit import Trainer
from tests.mf_mpi.helpers import options_for

DAY = 86_400
START = 1_704_067_200  # 2024-01-01
# With these, nothing is searched.
WEIGHTS = {
    "n_epochs": 4, "reg_all": 2.0, "unseen_weight": 0.2, "value_power": 0.25, "half_life": 60.0,
    "trend": 0.5, "trend_half_life": 10.0, "smoothing": 1.0, "repeat_weight": 0.5,
    "link_weight": 0.3,
}  # fmt: skip


def shop(users=400, items=90, lines=9000, seasons=2.0, seed=0):
    """A hundred days of lines. Users have tastes and items have seasons; some lines are returns."""
    rng = np.random.default_rng(seed)
    liking = rng.normal(size=(users, 3)) @ rng.normal(size=(3, items))
    user, day = rng.integers(0, users, lines), np.sort(rng.uniform(0, 100, lines))
    season = seasons * np.cos((day[:, None] - rng.uniform(0, 150, items)) * 2 * np.pi / 150)
    item = np.argmax(liking[user] + season + rng.gumbel(size=season.shape), axis=1)
    amount = rng.geometric(0.3, lines) * np.where(rng.random(lines) < 0.03, -1, 1)
    time = START + np.rint(day * DAY).astype(int)
    return pd.DataFrame({"user": user, "item": item, "quantity": amount, "time": time})


LOG = shop()
PAST, FUTURE = LOG[LOG["time"] < START + 85 * DAY], LOG[LOG["time"] >= START + 85 * DAY]


def rows(job, table):
    return as_ratings(job, table, events=True)


def fit(job, table, validation=None, **options):
    data = as_dataset(job, rows(job, table), events=True)
    held = None if validation is None else rows(job, validation)
    return Trainer(job, data, held).train(job, options_for("als", **options))


def pairs_of(model):
    """Return the model's history as a table."""
    history = model.history.gathered()
    table = pd.DataFrame(history.entries())
    table["user"] = model.users.texts[history.user_of_each()].astype(int)
    table["item"] = model.items.texts[table.pop("items")].astype(int)
    return table.set_index(["user", "item"]).sort_index()
