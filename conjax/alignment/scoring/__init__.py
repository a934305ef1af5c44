"""Measures how well a map carries one system's held-out windows onto the behaviour of the other."""
