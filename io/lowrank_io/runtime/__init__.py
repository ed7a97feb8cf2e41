"""Ranks, threads, memory and compiled code: the machine that a job runs on."""
