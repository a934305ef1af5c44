"""Held-out evaluation of trained models: forecasts, map scores and baselines."""
