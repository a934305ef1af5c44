"""The stride of a recording: the number of samples in one model step."""

import numpy as np

from conjax.data.views import Views
from conjax.observations import Standardizer, average_inputs_over_stride
from conjax.trials import Trials

# The RMS change of the signal in one model step, in standard deviations. A cycle then takes about 40 steps.
_MIN_STEP_CHANGE = 0.15
# At the largest stride, a trial of median length still spans this many training sequences.
_MIN_SEQUENCES_PER_TRIAL = 4
# The number of geometrically spaced strides that are tried.
_CANDIDATE_COUNT = 200


def choose_stride(trials: Trials, sequence_length: int) -> int:
    """Chooses the smallest stride at which the signal changes appreciably in one step.

    If consecutive samples are nearly equal, both models learn a transition close to the identity. The
    identity commutes with every map, so the commuting loss would then constrain nothing.

    Args:
        trials: (time, channels) observations.
        sequence_length: The number of rows in a training sequence, which limits the stride.

    Returns:
        A stride of at least 1.
    """
    median_length = int(np.median([len(trial) for trial in trials]))
    max_stride = median_length // (_MIN_SEQUENCES_PER_TRIAL * sequence_length)
    if max_stride < 2:
        return 1

    samples = np.concatenate(trials)
    scale = Standardizer.fit(samples).scale
    varying_channel_count = max(np.sum(np.ptp(samples, axis=0) > 0), 1)

    def compute_mean_squared_change(stride: int) -> float:
        changes = [(trial[stride::stride] - trial[:-stride:stride]) / scale for trial in trials]
        squared_norms = np.square(np.concatenate(changes)).sum(axis=1)
        return float(squared_norms.mean() / varying_channel_count)

    # A smooth signal's squared change grows with the square of the stride, and that of white noise is
    # constant. Extrapolation from the strides 1 and 2 to 0 therefore leaves the noise.
    extrapolated_change = (4 * compute_mean_squared_change(1) - compute_mean_squared_change(2)) / 3
    noise_floor = max(0.0, extrapolated_change)

    candidates = np.unique(np.geomspace(1, max_stride, _CANDIDATE_COUNT).round().astype(int))
    for stride in candidates:
        if compute_mean_squared_change(stride) - noise_floor >= _MIN_STEP_CHANGE**2:
            return int(stride)
    return max_stride


def split_polyphase(views: Views, stride: int) -> Views:
    """Subsamples each trial at every phase, so that no sample is lost.

    Args:
        views: Trials as recorded.
        stride: The number of samples in one model step.

    Returns:
        For each trial in turn, the trials `trial[0::stride]`, `trial[1::stride]` and so on. Inputs are
        first averaged over the model step that begins at each sample.
    """
    subsampled: Views = {name: [] for name in views}
    for name, trials in views.items():
        for trial in trials:
            if name == "inputs":
                trial = average_inputs_over_stride(trial, stride)
            subsampled[name] += [trial[phase::stride] for phase in range(stride)]
    return subsampled
