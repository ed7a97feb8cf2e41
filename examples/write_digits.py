"""Writes scikit-learn's handwritten digits into a folder, as a training and a test table."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

digits = load_digits()
header = ",".join([*digits.feature_names, "digit"])
rows = np.random.default_rng(0).permutation(np.column_stack([digits.data, digits.target]))
for name, part in (("test", rows[:400]), ("train", rows[400:])):
    np.savetxt(Path(sys.argv[1], f"digits-{name}.csv"), part, "%d", ",", header=header, comments="")
