"""Rows in memory: a frame, its columns, and what they hold."""
