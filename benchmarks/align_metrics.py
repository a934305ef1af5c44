"""The area under the ROC curve (AUC), by which the alignment benchmarks compare rankings."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def compute_auc(scores: Iterable[float], is_similar: Iterable[bool]) -> float:
    """Returns the probability that a similar pair scores lower than a dissimilar one. A tie counts as half.

    Args:
        scores: The score of each pair of systems.
        is_similar: For each pair, whether its score should be low.
    """
    score_array = np.array(list(scores))
    similar_mask = np.array(list(is_similar), bool)
    similar_scores = score_array[similar_mask][:, None]
    dissimilar_scores = score_array[~similar_mask]
    is_lower = similar_scores < dissimilar_scores
    is_tied = similar_scores == dissimilar_scores
    return float(np.mean(is_lower + 0.5 * is_tied))


def compute_population_auc(labels: Sequence[str], score_matrix: Any) -> float:
    """Returns the AUC over all pairs of a population, where systems with equal labels are similar.

    Args:
        labels: The label of each system, such as its task.
        score_matrix: Shape (systems, systems). Only the entries above the diagonal are read.
    """
    pairs = list(itertools.combinations(range(len(labels)), 2))
    scores = [score_matrix[i][j] for i, j in pairs]
    is_similar = [labels[i] == labels[j] for i, j in pairs]
    return compute_auc(scores, is_similar)
