"""Runs and studies, from a config to their results."""
