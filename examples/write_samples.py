"""Writes the demo's and the tutorials' data into a folder, by default the current one.

digits-train.csv, digits-test.csv   handwritten digits (Alpaydin and Kaynak), from scikit-learn
passengers.csv                      made-up rows, with the columns of the Titanic passenger list
ratings.csv                         made-up ratings, with the columns of MovieLens
orders.csv                          a made-up shop's invoice lines, with repeats, returns and guests
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_digits


def digits(rng: np.random.Generator) -> pl.DataFrame:
    found = load_digits()
    rows = rng.permutation(np.column_stack([found.data, found.target])).astype(int)
    return pl.DataFrame(rows, [*found.feature_names, "digit"], orient="row")


def passengers(rng: np.random.Generator, count: int = 900) -> pl.DataFrame:
    ticket_class = rng.choice([1, 2, 3], count, p=[0.25, 0.2, 0.55])
    sex = rng.choice(["female", "male"], count, p=[0.35, 0.65])
    age = rng.gamma(4, 7.5, count).round()
    log_odds = 2.8 * (sex == "female") + 2 * (age < 12) - 1.2 * ticket_class + 1
    columns = {
        "PassengerId": np.arange(1, count + 1),
        "Survived": (rng.logistic(size=count) < log_odds).astype(int),
        "Pclass": ticket_class,
        "Sex": sex,
        "Age": np.where(rng.random(count) < 0.2, np.nan, age),
        "Ticket": [f"T-{number}" for number in rng.integers(10**5, 10**6, count)],
        "Fare": rng.lognormal(5 - 0.9 * ticket_class, 0.35).round(2),
        "Cabin": [rng.choice([*"ABC"]).item() if first else None for first in ticket_class == 1],
        "Embarked": rng.choice([*"SCQ"], count, p=[0.7, 0.2, 0.1]),
    }
    return pl.DataFrame(columns).fill_nan(None)


def ratings(rng: np.random.Generator, users: int = 600, movies: int = 1200) -> pl.DataFrame:
    tastes, traits = rng.normal(0, 0.5, (users, 6)), rng.normal(0, 0.5, (movies, 6))
    liking = tastes @ traits.T + rng.normal(0, 0.4, (users, 1)) + rng.normal(0, 0.4, movies)
    user, movie = np.nonzero(rng.random(liking.shape) < rng.beta(1, 12, movies) * 2**liking)
    stars = 3.2 + liking[user, movie] + rng.normal(0, 0.6, len(user))
    columns = {
        "userId": user + 1,
        "movieId": movie + 1,
        "rating": np.rint(2 * stars).clip(1, 10) / 2,
        "timestamp": rng.integers(1_600_000_000, 1_700_000_000, len(user)),
    }
    return pl.DataFrame(columns)


def orders(rng: np.random.Generator, customers: int = 800, products: int = 400) -> pl.DataFrame:
    """Each customer has a taste, and each product a season."""
    liking = rng.normal(0, 0.75, (customers, 6)) @ rng.normal(0, 1, (6, products))
    day = np.sort(rng.integers(0, 365, 8000))
    customer = rng.integers(0, customers, len(day))
    season = 1.5 * np.cos((day[:, None] - rng.integers(0, 365, products)) * 2 * np.pi / 365)
    odds = liking[customer] + season + rng.gumbel(size=season.shape)
    invoice, product = np.nonzero(odds > np.sort(odds)[:, [-6]])
    lines = pl.DataFrame(
        {
            "Invoice": 500_000 + invoice,
            "Product": [f"P{number}" for number in 100 + product],
            "Quantity": rng.geometric(0.3, len(invoice)),
            "Date": np.datetime64("2024-01-01") + day[invoice],
            "Customer": np.where(rng.random(len(day)) < 0.1, np.nan, 1000 + customer)[invoice],
        }
    ).fill_nan(None)
    returns = lines.filter(rng.random(len(lines)) < 0.02).with_columns(-pl.col("Quantity"))
    return pl.concat([lines, returns]).sort("Date", maintain_order=True)


if __name__ == "__main__":
    folder, rng = Path(*sys.argv[1:2]), np.random.default_rng(0)
    handwritten = digits(rng)
    handwritten[:400].write_csv(folder / "digits-test.csv")
    handwritten[400:].write_csv(folder / "digits-train.csv")
    passengers(rng).write_csv(folder / "passengers.csv")
    ratings(rng).write_csv(folder / "ratings.csv")
    orders(rng).write_csv(folder / "orders.csv")
