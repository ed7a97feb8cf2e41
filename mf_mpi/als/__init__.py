"""Weighted alternating least squares, for events."""
