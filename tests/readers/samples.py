"""Signals that the reader tests write to files and expect to read back."""

import numpy as np
import pandas as pd

# For arrays: 12 trials of 200 samples and 3 channels.
LONG_TIME = np.arange(200) * 0.05
_PHASES = np.random.default_rng(0).uniform(0, 2 * np.pi, (12, 1, 3))
LONG_TRIALS = np.sin(LONG_TIME[:, None] * [2.0, 3.1, 4.3] + _PHASES)
LONG_STATES = LONG_TRIALS[0]
RAGGED_TRIALS = [LONG_TRIALS[0, :50], LONG_TRIALS[1, :80], LONG_TRIALS[2, :65]]
NOISE = np.random.default_rng(1).normal(size=(30, 40))

# For column roles: 120 samples of 3 channels, which are also 4 trials of 30 samples.
TIME = np.arange(120) * 0.05
STATES = np.sin(TIME[:, None] * [2.0, 3.1, 4.3] + [1, 2, 3])
TRIALS = STATES.reshape(4, 30, 3)
INPUTS = np.cos(7 * TIME)
FRAME = pd.DataFrame(STATES, columns=["x", "y", "z"])
TRIAL_FRAME = FRAME.assign(trial=np.repeat(range(4), 30))

# For text formats: 60 samples of 2 channels, with 4 decimal places.
TEXT_TIME = np.arange(60) * 0.05
TEXT_STATES = np.stack([3 * np.sin(5 * TEXT_TIME + 1), 20 * np.cos(4 * TEXT_TIME + 0.3)], axis=1).round(4)
STATE_LINES = [f"{x:.4f},{y:.4f}" for x, y in TEXT_STATES]
TIMED_LINES = [f"{t:.2f},{line}" for t, line in zip(TEXT_TIME, STATE_LINES, strict=True)]
TEXT_FRAME = pd.DataFrame(TEXT_STATES, columns=["x", "y"])
