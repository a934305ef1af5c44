"""Models of one time step, which can be run from any state: linear, learned, or the user's own function."""
