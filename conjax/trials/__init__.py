"""The `Recording` type, and the conversion of arrays in any supported layout to trials without gaps."""

from conjax.trials.cleaning import clean_trials, find_true_runs
from conjax.trials.conversion import Trials, convert_to_array, convert_to_trials
from conjax.trials.recording import Recording

__all__ = ["Recording", "Trials", "clean_trials", "convert_to_array", "convert_to_trials", "find_true_runs"]
