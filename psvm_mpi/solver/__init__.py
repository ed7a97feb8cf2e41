"""Solving one dual problem."""
