"""Finds which states of two systems correspond, and selects the simplest map that relates them.

`base.py` defines the protocol of a correspondence method, and `registry.py` lists the methods.
"""
