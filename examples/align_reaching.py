"""Transfers a velocity decoder between two recording sessions of motor cortex, without labels.

    python examples/align_reaching.py DIRECTORY [--subsets=20] [--figure=FILE]

DIRECTORY contains session_a.npz and session_b.npz, from the data of Wang, Wu, Li and Wu 2023
(github.com/yulewang97/ERDiff). Each has the arrays `rates`, `velocity` and `direction`: see `Session`.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

import conjax
from conjax.regression import least_squares, procrustes

COMPONENT_COUNT = 10  # The decoders and the baselines use this many principal components.
SMOOTHING_STD_BINS = 1.0

# The baseline that ignores time restarts often, because iterative closest points has many local optima.
ICP_START_COUNT = 64
ICP_ITERATION_COUNT = 12
ICP_QUERY_COUNT = 300

LABEL_REGRESSION_RIDGE = 0.3  # A few labelled trials cannot determine the matrix without regularization.

# Maps rates, with shape (trials, bins, units), to velocities or to the rates of the other session.
RateFunction = Callable[[np.ndarray], np.ndarray]
# Takes B's and A's principal components, and returns the matrix and the offset of a map from B's to A's.
AffineFitter = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Session(NamedTuple):
    """The trials of one recording session.

    Attributes:
        rates: The activity of the units, with shape (trials, bins, units).
        velocity: The velocity of the hand, with shape (trials, bins, 2).
        direction: The target of each reach, with shape (trials,).
    """

    rates: np.ndarray
    velocity: np.ndarray
    direction: np.ndarray


def load_session(path: Path) -> Session:
    """Loads a session. The square root stabilizes the variance of the counts, which are then smoothed."""
    with np.load(path) as file:
        rates = gaussian_filter1d(np.sqrt(file["rates"].astype(float)), SMOOTHING_STD_BINS, axis=1)
        return Session(rates, file["velocity"], file["direction"])


def split_session(
    session: Session, rng: np.random.Generator, trial_count: int, unit_count: int
) -> tuple[Session, Session]:
    """Selects `unit_count` random units. Returns `trial_count` random trials, and the held-out others."""
    total_trial_count, _, total_unit_count = session.rates.shape
    trial_order = rng.permutation(total_trial_count)
    unit_indices = rng.permutation(total_unit_count)[:unit_count]
    rates = session.rates[..., unit_indices]

    def select_trials(indices: np.ndarray) -> Session:
        return Session(rates[indices], session.velocity[indices], session.direction[indices])

    return select_trials(trial_order[:trial_count]), select_trials(trial_order[trial_count:])


def fit_decoder(session: Session) -> RateFunction:
    """Fits the velocity by linear regression on the session's leading principal components."""
    axes = _compute_principal_axes(session.rates)
    components = _flatten_trials(session.rates) @ axes
    matrix, offset = least_squares(components, _flatten_trials(session.velocity))

    def decode_velocity(rates: np.ndarray) -> np.ndarray:
        return rates @ axes @ matrix.T + offset

    return decode_velocity


def compute_r_squared(decode: RateFunction, session: Session) -> float:
    """Returns the fraction of the variance of the session's velocity that `decode` explains."""
    errors = _flatten_trials(decode(session.rates) - session.velocity)
    variance = _flatten_trials(session.velocity).var(axis=0).mean()
    return float(1 - np.square(errors).mean() / variance)


def fit_conjax_map(a: Session, b: Session, label_count: int = 0) -> RateFunction:
    """Maps B's rates to A's with `conjax.align`, given the directions of B's first `label_count` trials."""
    if label_count == 0:
        return conjax.align(a.rates, b.rates).inverse

    unlabelled_count = len(b.rates) - label_count
    conditions_b = list(b.direction[:label_count]) + [None] * unlabelled_count
    recording_a = conjax.Recording(a.rates, conditions=a.direction)
    recording_b = conjax.Recording(b.rates, conditions=conditions_b)
    return conjax.align(recording_a, recording_b).inverse


def fit_closest_point_map(a: Session, b: Session) -> RateFunction:
    """Maps B's rates to A's by iterative closest points on single states, a baseline that ignores time."""
    return _fit_component_map(a, b, _fit_scaled_rotation)


def fit_label_regression_map(a: Session, b: Session, label_count: int) -> RateFunction:
    """Maps B's rates to A's by regression from B's labelled trials to A's mean trial of each direction."""

    def fit_labelled_trials(
        components_b: np.ndarray, components_a: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        directions = b.direction[:label_count]
        mean_trials = [components_a[a.direction == direction].mean(axis=0) for direction in directions]
        sources = _flatten_trials(components_b[:label_count])
        targets = _flatten_trials(np.array(mean_trials))
        return least_squares(sources, targets, ridge=LABEL_REGRESSION_RIDGE)

    return _fit_component_map(a, b, fit_labelled_trials)


def _flatten_trials(trials: np.ndarray) -> np.ndarray:
    return trials.reshape(-1, trials.shape[-1])


def _compute_principal_axes(rates: np.ndarray) -> np.ndarray:
    """Returns the leading principal axes, with shape (units, COMPONENT_COUNT)."""
    _, eigenvectors = np.linalg.eigh(np.cov(_flatten_trials(rates).T))
    return eigenvectors[:, -COMPONENT_COUNT:]


def _fit_component_map(a: Session, b: Session, fit_affine: AffineFitter) -> RateFunction:
    """Fits an affine map between the sessions' principal components, and returns it as a map of rates."""
    axes_a = _compute_principal_axes(a.rates)
    axes_b = _compute_principal_axes(b.rates)
    mean_a = a.rates.mean(axis=(0, 1))
    mean_b = b.rates.mean(axis=(0, 1))
    matrix, offset = fit_affine((b.rates - mean_b) @ axes_b, (a.rates - mean_a) @ axes_a)

    def map_rates(rates: np.ndarray) -> np.ndarray:
        components_b = (rates - mean_b) @ axes_b
        components_a = components_b @ matrix.T + offset
        return components_a @ axes_a.T + mean_a

    return map_rates


def _fit_scaled_rotation(
    source_trials: np.ndarray, target_trials: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Runs iterative closest points from random orthogonal matrices. Returns the best, and a zero offset."""
    rng = np.random.default_rng(0)
    sources = _flatten_trials(source_trials)
    targets = _flatten_trials(target_trials)
    scale = targets.std() / sources.std()
    queries = scale * rng.permutation(sources)[:ICP_QUERY_COUNT]
    tree = KDTree(targets)
    initial_rotations, _ = np.linalg.qr(rng.normal(size=(ICP_START_COUNT, COMPONENT_COUNT, COMPONENT_COUNT)))

    rotations = []
    mean_distances = []
    for rotation in initial_rotations:
        for _ in range(ICP_ITERATION_COUNT):
            distances, nearest_indices = tree.query(queries @ rotation.T)
            scaled_rotation, _ = procrustes(queries, targets[nearest_indices])
            rotation = scaled_rotation / np.linalg.norm(scaled_rotation, 2)
        rotations.append(rotation)
        mean_distances.append(distances.mean())
    return scale * rotations[np.argmin(mean_distances)], np.zeros(COMPONENT_COUNT)


def _compose_decoder(decode_a: RateFunction, map_rates: RateFunction) -> RateFunction:
    return lambda rates: decode_a(map_rates(rates))


def _build_decoders(a: Session, b: Session, maps: dict[str, RateFunction]) -> dict[str, RateFunction]:
    """Returns decoders of B's rates: A's decoder through each of `maps`, and two baselines."""
    decode_a = fit_decoder(a)
    decoders = {label: _compose_decoder(decode_a, map_rates) for label, map_rates in maps.items()}
    decoders["time ignored"] = _compose_decoder(decode_a, fit_closest_point_map(a, b))
    decoders["fitted within B"] = fit_decoder(b)
    return decoders


def evaluate_full_sessions(a: Session, b: Session) -> None:
    """Aligns all trials and units without labels, and prints the result and each decoder's R² on B."""
    start_time = time.perf_counter()
    result = conjax.align(a.rates, b.rates)
    print(f"{result}\nThis took {time.perf_counter() - start_time:.1f} s.")
    for label, decode in _build_decoders(a, b, {"conjax": result.inverse}).items():
        print(f"{label:26} R² {compute_r_squared(decode, b):.2f}")


def evaluate_subsets(
    a: Session,
    b: Session,
    subset_count: int,
    *,
    trial_count: int,
    unit_count: int,
    label_counts: tuple[int, ...],
) -> None:
    """Prints each decoder's median and minimum R² over random subsets, on fitted and on held-out trials.

    Args:
        a: The session in which the decoder is fitted.
        b: The session to decode.
        subset_count: The number of random subsets.
        trial_count: The number of trials of each session in a subset. B's other trials are held out.
        unit_count: The number of units of each session in a subset.
        label_counts: The numbers of B's trials whose direction is given to the map.
    """
    r_squared_by_method = defaultdict(list)
    for seed in range(subset_count):
        rng = np.random.default_rng(seed)
        training_a, _ = split_session(a, rng, trial_count, unit_count)
        training_b, held_out_b = split_session(b, rng, trial_count, unit_count)

        maps = {}
        for count in label_counts:
            maps[f"conjax, {count} labelled"] = fit_conjax_map(training_a, training_b, count)
        for count in label_counts:
            if count > 0:
                maps[f"regression on {count} labelled"] = fit_label_regression_map(
                    training_a, training_b, count
                )

        for label, decode in _build_decoders(training_a, training_b, maps).items():
            training_r_squared = compute_r_squared(decode, training_b)
            held_out_r_squared = compute_r_squared(decode, held_out_b)
            r_squared_by_method[label].append((training_r_squared, held_out_r_squared))

    heading = f"{subset_count} subsets of {trial_count} trials and {unit_count} units"
    print(f"\n{heading}: median R² (least), then on unseen trials")
    for label, values in r_squared_by_method.items():
        cells = [f"{np.median(column):5.2f} ({column.min():5.2f})" for column in np.transpose(values)]
        print(f"{label:26}", *cells, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--subsets", type=int, default=20, help="the number of random subsets; 0 skips them")
    parser.add_argument("--figure", type=Path, help="where to draw the alignment with every trial labelled")
    arguments = parser.parse_args()

    a = load_session(arguments.directory / "session_a.npz")
    b = load_session(arguments.directory / "session_b.npz")
    evaluate_full_sessions(a, b)
    if arguments.figure:
        recording_a = conjax.Recording(a.rates, conditions=a.direction)
        recording_b = conjax.Recording(b.rates, conditions=b.direction)
        conjax.align(recording_a, recording_b).plot(arguments.figure)
    if arguments.subsets:
        evaluate_subsets(a, b, arguments.subsets, trial_count=130, unit_count=120, label_counts=(0,))
        evaluate_subsets(a, b, arguments.subsets, trial_count=80, unit_count=80, label_counts=(0, 2, 4, 8))


if __name__ == "__main__":
    main()
