"""Studies whether the conjugacy regularizer improves long-horizon prediction at an equal parameter count.

    conjax study --config=long_horizon --workdir=runs/long_horizon

It takes about 15 minutes on one core. The regularizer improves prediction slightly, and by no more than a
multi-step task loss does.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

import conjax
from conjax import Arm, Comparison

SEED_COUNT = 10
METRICS = ("valid_prediction_time", "state_space_divergence", "power_spectrum_distance", "lyapunov_exponent")
INDEPENDENT_TRAINING = {"train.joint": False, "train.independent": True}
# One model of this size has 6,789 parameters. Two models of latent size 32 and the map H have 6,534.
WIDE_LATENT_SIZE = 52


class DataRegime(NamedTuple):
    """An amount of data, and the three candidate values that each arm is tuned over for it.

    Attributes:
        name: The name of the table.
        data_settings: The config fields that select the data.
        learning_rates: The candidates of the arms without a regularizer.
        loss_weights: The candidate weights of the multi-step term and of the output tie.
        weight_decays: The candidates of the arms that use weight decay.
        conjugacy_candidates: The candidate settings of the conjugacy arm.
        multi_step_conjugacy: The fixed conjugacy settings that are combined with the multi-step term.
    """

    name: str
    data_settings: dict[str, Any]
    learning_rates: Sequence[float]
    loss_weights: Sequence[float]
    weight_decays: Sequence[float]
    conjugacy_candidates: list[dict[str, float]]
    multi_step_conjugacy: dict[str, float]


def _build_conjugacy_settings(
    *, commuting: float, rollout: float, pairing: float, perturbation: float = 0.0
) -> dict[str, float]:
    return {
        "loss.commuting": commuting,
        "loss.rollout": rollout,
        "loss.pairing": pairing,
        "loss.perturbation": perturbation,
        "loss.conditioning": pairing / 1000,  # It must scale with the other weights.
    }


def _build_scarce_regime() -> DataRegime:
    strong = _build_conjugacy_settings(commuting=0.2, rollout=0.2, pairing=0.2, perturbation=0.5)
    weak = _build_conjugacy_settings(commuting=0.03, rollout=0.03, pairing=0.03, perturbation=0.5)
    unperturbed = _build_conjugacy_settings(commuting=0.3, rollout=0.002, pairing=0.06)
    weight_decay = {"train.weight_decay": 0.1}
    return DataRegime(
        name="scarce noisy data",
        data_settings={"data.samples": 500, "data.noise": 0.1},
        learning_rates=(0.003, 0.01, 0.03),
        loss_weights=(0.1, 1.0, 10.0),
        weight_decays=(0.03, 0.1, 0.3),
        conjugacy_candidates=[strong, weak | weight_decay, unperturbed | weight_decay],
        multi_step_conjugacy=weak,
    )


def _build_unlimited_regime() -> DataRegime:
    perturbed = _build_conjugacy_settings(commuting=0.02, rollout=0.02, pairing=0.02, perturbation=0.05)
    weak = _build_conjugacy_settings(commuting=0.1, rollout=0.002, pairing=0.02)
    strong = _build_conjugacy_settings(commuting=1.0, rollout=0.02, pairing=0.2)
    return DataRegime(
        name="unlimited clean data",
        data_settings={},
        learning_rates=(0.01, 0.03, 0.06),
        loss_weights=(0.01, 0.1, 1.0),
        weight_decays=(0.001, 0.01, 0.1),
        conjugacy_candidates=[perturbed, weak, strong],
        multi_step_conjugacy=weak,
    )


def _build_arms(regime: DataRegime) -> list[Arm]:
    """Returns the independent arm, the conjugacy arm and then the controls, each with three candidates."""
    learning_rates = [{"train.learning_rate": rate} for rate in regime.learning_rates]
    weight_decays = [{"train.weight_decay": decay} for decay in regime.weight_decays]
    prediction_weights = [{"loss.prediction": weight} for weight in regime.loss_weights]
    output_tie_weights = [{"loss.output_tie": weight} for weight in regime.loss_weights]
    early_stopping = INDEPENDENT_TRAINING | {"train.early_stopping": True}
    wide_model = INDEPENDENT_TRAINING | {"model.latent": WIDE_LATENT_SIZE}
    return [
        Arm("independent", INDEPENDENT_TRAINING, candidates=learning_rates),
        Arm("conjugacy", candidates=regime.conjugacy_candidates),
        Arm("multi-step task loss", INDEPENDENT_TRAINING, candidates=prediction_weights),
        Arm("conjugacy and multi-step", regime.multi_step_conjugacy, candidates=prediction_weights),
        Arm("weight decay", INDEPENDENT_TRAINING, candidates=weight_decays),
        Arm("early stopping, weight decay", early_stopping, candidates=weight_decays),
        Arm("one wide model", wide_model, candidates=learning_rates),
        Arm("tied outputs", INDEPENDENT_TRAINING, candidates=output_tie_weights),
    ]


def get_config() -> ConfigDict:
    comparisons = []
    for regime in (_build_scarce_regime(), _build_unlimited_regime()):
        arms = _build_arms(regime)
        comparisons.append(Comparison(regime.name, arms, SEED_COUNT, METRICS, regime.data_settings))
        # A second table reuses these runs, with the conjugacy arm as the reference.
        name = f"{regime.name}, against conjugacy"
        comparisons.append(Comparison(name, arms[1:], SEED_COUNT, METRICS[:1], regime.data_settings))

    config = conjax.study_config(comparisons)
    run = config.run
    run.data.observation = "identity"
    run.data.length = 32
    run.loss.burn_in = 8
    run.loss.prediction = 0.0
    run.train.batch = 16
    run.train.steps = 1000
    run.report.baselines = False
    run.report.long_run_steps = 4000
    run.report.starts = 256  # No table shows the forecast errors, which need more starts.
    return config
