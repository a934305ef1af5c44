"""Studies when a long recording of A helps a short one of B, and which part of the method gives the gain.

    conjax study --config=transfer_study --workdir=runs/transfer

It takes about three hours on one core. The gain comes from refining the map with the dynamics, as
docs/transfer.md shows.
"""

import itertools

from ml_collections import ConfigDict

import conjax
from conjax import Arm, Comparison

SEED_COUNT = 10
METRICS = ("valid_prediction_time_b",)
# The tables with this many samples of B have an extra arm, and the weight decays are scaled from them.
REFERENCE_SAMPLE_COUNT = 300

# Without joint training no transfer is validated, so all of B's samples are used for training.
B_ALONE = {"train.joint": False, "data.held_out": 0.0}
MAPPED_DATA = B_ALONE | {"transfer.mapped_twin": True}
UNLIMITED_DATA = B_ALONE | {
    "data.samples": 50_000,
    "transfer.alone_length": 48,
    "transfer.alone_burn_in": 20,
    "transfer.alone_prediction_horizon": 5,
    "transfer.alone_weight_decay": 1e-4,
    "transfer.alone_prediction": 0.1,
}


def _build_transfer_arms(system: str, observation: str, sample_count: int) -> list[Arm]:
    """Returns the arms of one table, each with at most three candidates."""
    # The arms that have many training sequences tune their learning rate only in the first table.
    learning_rates = []
    if (system, observation, sample_count) == ("lorenz", "shear", REFERENCE_SAMPLE_COUNT):
        learning_rates = [{"train.learning_rate": rate} for rate in (0.005, 0.01, 0.02)]
    weight_decays = [
        {"transfer.alone_weight_decay": decay * REFERENCE_SAMPLE_COUNT / sample_count}
        for decay in (0.01, 0.03, 0.1)
    ]
    sensor_types = [{"transfer.sensor": sensor} for sensor in ("affine", "flow")]
    aligned_map_candidates = sensor_types if observation == "warp" else learning_rates

    short_training = B_ALONE | {"train.steps": 1000}
    model_of_a = UNLIMITED_DATA | {"data.system": system, "data.observation": "identity"}
    arms = [
        Arm("B alone", short_training, candidates=weight_decays),
        Arm("fine-tuned from A", short_training | {"model.start_b": model_of_a}, candidates=weight_decays),
        Arm(
            "map with time ignored", MAPPED_DATA | {"transfer.sensor": "timeless"}, candidates=learning_rates
        ),
        Arm("align's map", MAPPED_DATA | {"transfer.sensor": "affine"}, candidates=aligned_map_candidates),
    ]
    if sample_count == REFERENCE_SAMPLE_COUNT:
        arms.append(Arm("refined map only", MAPPED_DATA | {"data.held_out": 0.2}, candidates=learning_rates))
    arms.append(Arm("transfer", candidates=learning_rates))
    arms.append(Arm("unlimited data", UNLIMITED_DATA, candidates=learning_rates))
    return arms


def _build_transfer_comparisons(system: str, observation: str, sample_count: int) -> list[Comparison]:
    name = f"{system} {observation} {sample_count}"
    settings = {"data.system": system, "data.observation": observation, "data.samples": sample_count}
    arms = _build_transfer_arms(system, observation, sample_count)
    comparisons = [Comparison(name, arms, SEED_COUNT, METRICS, settings)]

    if sample_count == REFERENCE_SAMPLE_COUNT:
        # A second table reuses these runs, with the transfer arm moved to the front as the reference.
        reordered_arms = sorted(arms, key=lambda arm: arm.name != "transfer")
        comparisons.append(
            Comparison(f"{name} against transfer", reordered_arms, SEED_COUNT, METRICS, settings)
        )
    return comparisons


def _build_distillation_comparison() -> Comparison:
    """Uses paired, noise-free and unlimited data, so that the teacher's only advantage is its size."""
    shared_settings = {
        "transfer.sensor": "",
        "data.samples": 0,
        "data.noise": 0.0,
        "data.observation": "identity",
        "model.a": "gru",
        "model.b": "gru",
        "model.latent": 32,
        "data.length": 32,
        "loss.burn_in": 8,
        "loss.horizon": 10,
        "loss.prediction_horizon": 10,
        "train.steps": 2000,
        "report.starts": 256,
    }
    no_joint_training = {"train.joint": False}
    teacher_settings = shared_settings | no_joint_training | {"train.steps": 6000}
    student_settings = shared_settings | {"model.latent_b": 8, "model.frozen": teacher_settings}

    loss_weights = (0.03, 0.1, 1.0)
    prediction_weights = [{"loss.prediction": weight} for weight in loss_weights]
    output_tie_weights = [{"loss.output_tie": weight} for weight in loss_weights]
    default_weights = conjax.base_config().loss
    term_names = ("commuting", "rollout", "pairing")
    conjugacy_weights = []
    for factor in (0.01, 0.1, 1.0):
        conjugacy_weights.append({f"loss.{name}": factor * default_weights[name] for name in term_names})

    arms = [
        Arm("student alone", no_joint_training, candidates=prediction_weights),
        Arm("on the teacher's outputs", no_joint_training, candidates=output_tie_weights),
        Arm("conjugate to the teacher", {"train.independent": False}, candidates=conjugacy_weights),
    ]
    return Comparison("distillation", arms, SEED_COUNT, METRICS, student_settings)


def get_config() -> ConfigDict:
    sample_counts = (REFERENCE_SAMPLE_COUNT, 100, 1000, 3000)
    systems = ("lorenz", "halvorsen")
    observations = ("shear", "warp")
    comparisons = []
    for sample_count, system, observation in itertools.product(sample_counts, systems, observations):
        comparisons += _build_transfer_comparisons(system, observation, sample_count)
    comparisons.append(_build_distillation_comparison())

    config = conjax.study_config(comparisons)
    config.first_seed = 200
    config.run = conjax.load_config("transfer")
    config.run.report.figures = False
    config.run.train.steps_per_call = 500
    return config
