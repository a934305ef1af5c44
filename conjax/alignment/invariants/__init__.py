"""Quantities that every smooth conjugacy preserves, such as multipliers, periods and counts of attractors.

Each is measured once for each system. One that differs beyond its uncertainty shows that no conjugacy exists.
`base.py` defines the protocol of an invariant, and `registry.py` lists the invariants.
"""
