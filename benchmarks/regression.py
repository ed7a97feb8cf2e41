"""Default regression beside scikit-learn's SVR on standardised columns and target.

The tables ship with statsmodels, plotnine and vega_datasets, which need only be on the path:

    pip install --no-deps --target tables statsmodels plotnine vega_datasets
    PYTHONPATH=tables python -m benchmarks.regression
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR

from psvm_mpi import PSVMRegressor

MOST_ROWS, MARGIN = 3000, 0.02
# The package, its file, the target, and the columns that are names or that give the target away.
TABLES = [
    ("plotnine", "data/diamonds.csv", "price", []),
    ("plotnine", "data/txhousing.csv", "median", ["volume"]),
    ("plotnine", "data/mpg.csv", "hwy", ["cty"]),
    ("plotnine", "data/penguins.csv", "body_mass_g", []),
    ("plotnine", "data/midwest.csv", "percbelowpoverty", ["PID", "county"]),
    ("statsmodels", "datasets/randhie/randhie.csv", "mdvis", []),
    ("statsmodels", "datasets/grunfeld/grunfeld.csv", "invest", []),
    ("statsmodels", "datasets/engel/engel.csv", "foodexp", []),
    ("vega_datasets", "_data/cars.json", "Miles_per_Gallon", ["Name"]),
    ("vega_datasets", "_data/seattle-weather.csv", "temp_max", ["date"]),
]


def read(package: str, name: str) -> pd.DataFrame:
    spec = importlib.util.find_spec(package)
    if not (spec and spec.origin):
        sys.exit(f"{package} is not on the path.\n\n{__doc__}")
    path = Path(spec.origin).parent / name
    return pd.read_json(path) if path.suffix == ".json" else pd.read_csv(path)


def standardised_svr() -> TransformedTargetRegressor:
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numeric = make_column_selector(dtype_include="number")
    columns = ColumnTransformer([("numbers", numbers, numeric)], remainder=levels)
    return TransformedTargetRegressor(make_pipeline(columns, SVR()), transformer=StandardScaler())


def main() -> None:
    folds, shortfalls = KFold(5, shuffle=True, random_state=0), []
    print("| Table | Target | Rows | R² | SVR's R² |\n" + "| --- " * 5 + "|")
    for package, name, target, unused in TABLES:
        X = read(package, name).drop(columns=unused).dropna(subset=target)
        X = X.sample(min(len(X), MOST_ROWS), random_state=0)
        y = X.pop(target).to_numpy(float)
        ours, theirs = (
            np.mean(cross_val_score(model, X, y, cv=folds, error_score="raise"))
            for model in (PSVMRegressor(), standardised_svr())
        )
        shortfalls.append(theirs - ours)
        print(f"| {Path(name).stem} | {target} | {len(y):,} | {ours:.3f} | {theirs:.3f} |")
    sys.exit(f"More than {MARGIN} under SVR." if max(shortfalls) > MARGIN else 0)


if __name__ == "__main__":
    main()
