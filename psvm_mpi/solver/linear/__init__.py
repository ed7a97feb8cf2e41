"""Exact solvers for the linear kernel, which need no kernel values."""
