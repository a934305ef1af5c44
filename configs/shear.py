"""Studies which map makes two models conjugate when B observes a shear, and which loss terms matter.

    conjax study --config=shear --workdir=runs/shear

It takes about 25 minutes on one core. The error of Procrustes alignment after training has a floor, that of a
jointly trained orthogonal map has none, and the map collapses under the literal objective.
"""

from ml_collections import ConfigDict

import conjax
from conjax import Arm, Comparison

METRICS = ("commutation", "pairing", "rollout_1", "rollout_50")
INDEPENDENT_TRAINING = {"train.joint": False, "train.independent": True}
NO_SHEAR = {"data.observation": "identity"}


def _build_map_arms() -> tuple[Arm, ...]:
    """Returns maps that are trained jointly with the models, and maps that are fitted after training."""
    literal_loss = conjax.load_config("lorenz_literal").loss
    literal_settings = {f"loss.{name}": value for name, value in literal_loss.items()}
    return (
        Arm("affine, joint"),
        Arm("RealNVP, joint", {"model.map": "realnvp"}),
        Arm("orthogonal, joint", {"model.map": "orthogonal"}),
        Arm("MLP, joint", {"model.map": "mlp"}),
        Arm("Procrustes, afterwards", INDEPENDENT_TRAINING, alignment="procrustes"),
        Arm("least squares, afterwards", INDEPENDENT_TRAINING, alignment="least_squares"),
        Arm("MLP, afterwards", INDEPENDENT_TRAINING, alignment="mlp"),
        Arm("literal objective", literal_settings),
    )


def _scale_conjugacy_weights(factor: float) -> dict[str, float]:
    """Returns settings that multiply the default weight of each conjugacy term by `factor`."""
    default_weights = conjax.base_config().loss
    term_names = ("commuting", "rollout", "pairing", "conditioning")
    return {f"loss.{name}": factor * default_weights[name] for name in term_names}


def _build_ablation_arms() -> tuple[Arm, ...]:
    return (
        Arm("default (horizon 10)"),
        Arm("no shear", NO_SHEAR),
        Arm("no shear, Procrustes afterwards", NO_SHEAR | INDEPENDENT_TRAINING, alignment="procrustes"),
        Arm("no commuting term", {"loss.commuting": 0.0}),
        Arm("no rollout term (horizon 1)", {"loss.horizon": 1}),
        Arm("no pairing term", {"loss.pairing": 0.0}),
        Arm("no conditioning term", {"loss.conditioning": 0.0}),
        Arm("absolute residuals", {"loss.normalize": False}),
        Arm("horizon 5", {"loss.horizon": 5}),
        Arm("horizon 25", {"loss.horizon": 25}),
        Arm("rollout weight x 50", {"loss.rollout": 0.1}),
        Arm("weights x 0.1", _scale_conjugacy_weights(0.1)),
        Arm("weights x 10", _scale_conjugacy_weights(10.0)),
    )


def get_config() -> ConfigDict:
    map_arms = _build_map_arms()
    comparisons = []
    for system in ("lorenz", "pendulum"):
        for latent_size in (32, 16):
            name = f"{system} {latent_size}"
            settings = {"data.system": system, "model.latent": latent_size}
            comparisons.append(Comparison(name, map_arms, seeds=5, metrics=METRICS, settings=settings))

    ablation_metrics = (*METRICS, "valid_prediction_time")
    comparisons.append(Comparison("ablations", _build_ablation_arms(), seeds=3, metrics=ablation_metrics))

    config = conjax.study_config(comparisons)
    config.run.train.steps = 1000
    return config
