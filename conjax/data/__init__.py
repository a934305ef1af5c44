"""The datasets of a run. `simulated_dataset` and `file_dataset` each build a `base.Dataset`."""
