"""Early stopping: tracks the models with the lowest validation loss so far."""

from typing import NamedTuple

import numpy as np

from conjax.training.passes import ModelPair


class BestModels(NamedTuple):
    """The best models so far, and the validation losses of A and B, of shape (2,)."""

    pair: ModelPair
    validation_losses: np.ndarray


def init_best_models(pair: ModelPair) -> BestModels:
    """Returns the initial models with infinite losses, which any finite loss replaces."""
    return BestModels(pair, np.full(2, np.inf, np.float32))


def update_best_models(best: BestModels, pair: ModelPair, validation_losses: np.ndarray) -> BestModels:
    """Compares the current models with the best ones so far.

    Independent twins are selected separately. A conjugate pair is selected as a whole, by the sum of its two
    losses, because its map is valid only for the models of the same step.

    Args:
        best: The best models so far.
        pair: The current models.
        validation_losses: The current losses of A and B, of shape (2,).

    Returns:
        The new best models.
    """
    if pair.h is not None:
        if validation_losses.sum() < best.validation_losses.sum():
            return BestModels(pair, validation_losses)
        return best

    has_improved = validation_losses < best.validation_losses
    network_a = pair.a if has_improved[0] else best.pair.a
    network_b = pair.b if has_improved[1] else best.pair.b
    lowest_losses = np.where(has_improved, validation_losses, best.validation_losses)
    return BestModels(ModelPair(network_a, network_b, None), lowest_losses)
