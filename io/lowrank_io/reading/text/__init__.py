"""Delimited, LIBSVM and MatrixMarket text."""
