"""Moves data between disk, ranks and terminal. Knows no learning algorithm."""

__version__ = "0.2.0"
