"""The differences between older formats of runs and studies and the current ones.

Stored files are never rewritten. Each function here adapts what an older release stored as it is read.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from conjax.config.schema import base_config
from conjax.maps import RegressedInverseMap
from conjax.training.passes import ModelPair

ADDED_FIELDS = (
    "data.inputs_b",
    "model.start_b",
    "transfer.sensor",
    "transfer.time_scale",
    "transfer.max_misfit",
    "transfer.alone_steps",
    "transfer.alone_length",
    "transfer.alone_burn_in",
    "transfer.alone_prediction_horizon",
    "transfer.alone_weight_decay",
    "transfer.alone_prediction",
    "transfer.mapped_twin",
    "data.test_a",
    "data.test_b",
    "data.test_inputs",
    "model.latent_b",
    "train.optimizer",
    "loss.task_a",
    "loss.task_b",
    "loss.own",
    "loss.own_weight",
    "guard.max_mismatch",
    "guard.max_commutation",
)
"""The config fields that run format 1 did not store. Every new config field must be added here.

At its default value, such a field changes neither a stored run nor the name of its directory.
"""

_FORMAT_1_SYSTEM_FINGERPRINT = "data.system"


def get_added_defaults() -> dict[str, Any]:
    """Returns the default value of each of `ADDED_FIELDS`, by dotted name."""
    config = base_config()
    return {name: config[name] for name in ADDED_FIELDS}


def fill_added_fields(stored_config: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """Completes a stored config with the defaults of the fields that were added since it was stored.

    Args:
        stored_config: The config of a manifest, by dotted name.
        kind: "run" or "study". A study stores the fields of its runs under the prefix "run.".

    Returns:
        The completed config, by dotted name.
    """
    prefix = "run." if kind == "study" else ""
    defaults = {prefix + name: value for name, value in get_added_defaults().items()}
    return defaults | dict(stored_config)


def select_identifying_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a flat run config from which a directory name is hashed.

    Added fields that have their default value are omitted, so that the name is the same in every release.
    """
    defaults = get_added_defaults()
    return {name: value for name, value in fields.items() if name not in defaults or value != defaults[name]}


def omit_format_1_fingerprint[Value](fingerprints: Mapping[str, Value]) -> dict[str, Value]:
    """Returns the fingerprints that a new manifest stores.

    Format 1 identified a system by simulated trajectories, which depend on JAX's random number generator.
    That fingerprint is still computed to check runs of format 1, but is never stored again.
    """
    return {name: value for name, value in fingerprints.items() if name != _FORMAT_1_SYSTEM_FINGERPRINT}


def migrate_checkpoint_layout(checkpoint: Path) -> None:
    """Makes a temporary copy of a format 1 checkpoint readable, in place. Other checkpoints are unchanged.

    Format 1 let Orbax write into the work directory. If that path contained brackets, Orbax's glob did not
    find the database of process 0, and so did not merge it into the top level.
    """
    process_database = checkpoint / "ocdbt.process_0"
    if process_database.exists() and not (checkpoint / "manifest.ocdbt").exists():
        shutil.copytree(process_database, checkpoint, dirs_exist_ok=True)


def migrate_inverse_regression(pair: ModelPair) -> RegressedInverseMap:
    """Supplies the regression from B's states to A's for a run of format 1, which stored none.

    Args:
        pair: The jointly trained models and their map.

    Returns:
        The map, wrapped with a regression that reproduces the map's own inverse.
    """
    return RegressedInverseMap.init_passthrough(pair.h, pair.a.module.latent, pair.b.module.latent)
