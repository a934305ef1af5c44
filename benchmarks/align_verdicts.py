"""Compares the verdicts and scores of `align` with DSA, InputDSA and Procrustes, on cases with known answers.

    python -m benchmarks.align_verdicts conjax dsa inputdsa procrustes [--draw=1] [--kinds=linear,driven]

Draw 0 is the tuning set. Every other draw is a test set, with its own systems and data.
"""

import argparse
import time
import warnings
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

import conjax
from benchmarks.align_baselines import BASELINES, Distance
from benchmarks.align_cases import Case
from benchmarks.align_kinds import ALL_KINDS, KINDS_WITH_INPUTS, TUNING_DRAW
from benchmarks.align_metrics import compute_auc

CaseData = dict[Case, tuple[Any, Any]]


def generate_case_data(kind: str, draw: int) -> CaseData:
    """Returns the two systems' data for every case of one kind."""
    return {case: case.generate_data(draw) for case in ALL_KINDS[kind](draw)}


def evaluate_conjax(kind: str, case_data: CaseData) -> Counter[str]:
    """Aligns every case, and prints each wrong or inconclusive verdict and then a summary.

    Returns:
        The counts of the outcomes, of the conjugate cases, of those among them whose interval includes 0,
        and of the cases in which an invariant differs.
    """
    scores = {}
    counts = Counter[str]()
    max_seconds = 0.0
    for case, (a, b) in case_data.items():
        start_time = time.process_time()
        result = conjax.align(a, b)
        max_seconds = max(max_seconds, time.process_time() - start_time)
        scores[case] = result.score

        outcome = _classify_verdict(result.verdict, case)
        counts[outcome] += 1
        counts["conjugate cases"] += case.conjugate
        counts["whose interval holds 0"] += bool(case.conjugate and result.interval[0] == 0)
        counts["witnesses"] += result.witness is not None
        if outcome != "right":
            print(f"  {case.name}: {result.verdict}, {result.score:.3f}. {result.reason}", flush=True)

    auc = _compute_case_auc(scores)
    summary = f"{dict(counts)} of {len(case_data)}, AUC {auc:.3f}, at most {max_seconds:.1f} s"
    print(f"conjax, {kind}: {summary}", flush=True)
    return counts


def evaluate_baseline(method: str, kind: str, tuning_data: CaseData, test_data: CaseData) -> None:
    """Selects a baseline's setting and threshold on `tuning_data`, and prints its errors on `test_data`."""
    distances = dict(BASELINES[method]())
    scores_by_setting = {label: _score_cases(distance, tuning_data) for label, distance in distances.items()}
    best_setting = max(distances, key=lambda label: _compute_case_auc(scores_by_setting[label]))
    threshold = _select_threshold(scores_by_setting[best_setting])

    test_scores = _score_cases(distances[best_setting], test_data)
    error_count = _count_errors(test_scores, threshold)
    auc = _compute_case_auc(test_scores)
    summary = f"{error_count} of {len(test_scores)} wrong, AUC {auc:.3f} ({best_setting})"
    print(f"{method}, {kind}: {summary}", flush=True)


def _classify_verdict(verdict: str, case: Case) -> str:
    if verdict == "inconclusive":
        return "undecided"
    if (verdict == "conjugate") == case.conjugate:
        return "right"
    return "WRONG"


def _compute_case_auc(scores: dict[Case, float]) -> float:
    return compute_auc(scores.values(), [case.conjugate for case in scores])


def _score_cases(distance: Distance, case_data: CaseData) -> dict[Case, float]:
    with warnings.catch_warnings(action="ignore"):
        return {case: distance(a, b) for case, (a, b) in case_data.items()}


def _count_errors(scores: dict[Case, float], threshold: float) -> int:
    """Counts the cases that are misclassified if a score of at most `threshold` means conjugate."""
    return sum((score <= threshold) != case.conjugate for case, score in scores.items())


def _select_threshold(scores: dict[Case, float]) -> float:
    """Returns the midpoint between consecutive scores that gives the fewest errors."""
    sorted_scores = np.sort(list(scores.values()))
    midpoints = (sorted_scores[1:] + sorted_scores[:-1]) / 2
    return min(midpoints, key=partial(_count_errors, scores))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("methods", nargs="+", choices=["conjax", *BASELINES])
    parser.add_argument("--draw", type=int, default=1, help="the number of the set of cases to evaluate")
    parser.add_argument("--kinds", default=",".join(ALL_KINDS), help="comma-separated; default: %(default)s")
    arguments = parser.parse_args()

    total_counts = Counter[str]()
    for kind in arguments.kinds.split(","):
        test_data = generate_case_data(kind, arguments.draw)
        for method in arguments.methods:
            if method == "conjax":
                total_counts += evaluate_conjax(kind, test_data)
            elif method != "inputdsa" or kind in KINDS_WITH_INPUTS:
                evaluate_baseline(method, kind, generate_case_data(kind, TUNING_DRAW), test_data)
    if total_counts:
        print(f"conjax, in all: {dict(total_counts)}")


if __name__ == "__main__":
    main()
