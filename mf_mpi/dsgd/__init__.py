"""Distributed stochastic gradient descent, by rotating blocks (Gemulla et al.)."""
