"""Finds a map between two dynamical systems, scores it, and decides whether it is a conjugacy.

A comparison runs in stages, each of which is a package that imports only those above it in this table.
`comparison.py` calls them in order, and `api.align` is the entry point.

    Package          Passes on           Task
    numerics         Transform           Array routines, invertible transforms and their fits
    dynamics         TransitionModel     Linear, learned and user-supplied models of one time step
    preprocessing    PreparedSystem      Validation, delay embedding and dimensionality reduction
    scoring          MapScore            Windows, the noise floor and the score of a map
    correspondence   MapCandidate        Finding the states that correspond, and selecting a map
    invariants       InvariantMismatch   Quantities that every smooth conjugacy preserves
    verdict          Decision            Evidence, controls and the decision rules
"""
