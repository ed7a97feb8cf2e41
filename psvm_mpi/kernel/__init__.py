"""Kernel values."""
