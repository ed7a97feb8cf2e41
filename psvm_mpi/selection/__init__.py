"""Judging options and models by their scores: `cv`, `tune` and `importance`."""
