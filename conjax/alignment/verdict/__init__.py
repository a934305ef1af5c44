"""From a map and the invariants to a verdict.

`collection.py` gathers the `Evidence`, with the help of `confounders.py` and `controls.py`. `rules.py` holds
the rules, which read only the evidence and the thresholds, and `decision.py` applies them.
"""
