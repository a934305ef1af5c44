"""The code that a config names, whether built in or custom: models, map, loss terms and optimizer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from conjax.config.loading import resolve_object
from conjax.maps import MAPS
from conjax.models.base import Predictor
from conjax.models.families import FAMILIES
from conjax.systems import SYSTEMS
from conjax.training import fingerprints
from conjax.training.optimizers import OPTIMIZERS, Optimizer
from conjax.training.passes import ModelPair, TaskLoss
from conjax.training.terms import TERMS, Term

# The forward pass computes the mean squared error when it has no task loss.
_TASK_LOSSES = {"mse": None}
# For each field that names a component, the built-in components by name.
_BUILT_IN_TABLES: dict[str, Mapping[str, Any]] = {
    "model.a": FAMILIES,
    "model.b": FAMILIES,
    "model.map": MAPS,
    "loss.task_a": _TASK_LOSSES,
    "loss.task_b": _TASK_LOSSES,
    "train.optimizer": OPTIMIZERS,
}
# The metrics log has a column for each term, and these two columns besides.
_RESERVED_TERM_NAMES = ("loss", "step")


class Components(NamedTuple):
    """The objects that the fields of a config name.

    Attributes:
        a: The model class of `model.a`.
        b: The model class of `model.b`.
        map: The map class of `model.map`.
        task_a: The function of `loss.task_a`, or None for the mean squared error.
        task_b: The function of `loss.task_b`, or None for the mean squared error.
        optimizer: The function of `train.optimizer`.
        custom_terms: The terms of `loss.own`, by name.
    """

    a: type[Predictor]
    b: type[Predictor]
    map: Any
    task_a: TaskLoss | None
    task_b: TaskLoss | None
    optimizer: Optimizer
    custom_terms: dict[str, Term]


def load_components(config: ConfigDict) -> Components:
    """Resolves the names in a config. This executes the user's files that it names.

    Args:
        config: A validated run config.

    Returns:
        The components.

    Raises:
        ValueError: If a name cannot be resolved, or names an object of the wrong kind.
    """
    objects = {}
    for field, built_in in _BUILT_IN_TABLES.items():
        objects[field] = resolve_object(field, config[field], built_in)

    for field in ("model.a", "model.b"):
        family = objects[field]
        if not (isinstance(family, type) and issubclass(family, Predictor)):
            raise ValueError(f"{field} must name a subclass of conjax.Predictor, not {family}")

    return Components(
        a=objects["model.a"],
        b=objects["model.b"],
        map=objects["model.map"],
        task_a=objects["loss.task_a"],
        task_b=objects["loss.task_b"],
        optimizer=objects["train.optimizer"],
        custom_terms=_load_custom_terms(config.loss.own),
    )


def depends_on_user_files(config: ConfigDict) -> bool:
    """Returns whether the run depends on data, models or code that can change while its config does not."""
    if config.data.a or config.data.b or config.model.frozen or config.model.start_b or config.loss.own:
        return True
    if config.data.system not in SYSTEMS:
        return True
    return any(config[field] not in built_in for field, built_in in _BUILT_IN_TABLES.items())


def fingerprint_components(
    config: ConfigDict, components: Components, pair: ModelPair
) -> dict[str, fingerprints.Fingerprint]:
    """Fingerprints the code and the weights that a config names, so that a resumed run can detect edits.

    Each custom component is called once, which also checks the shapes that it returns.

    Args:
        config: A validated run config.
        components: The result of `load_components`.
        pair: The initial models and map.

    Returns:
        The fingerprints, by the name of the config field.

    Raises:
        ValueError: If a custom component returns a value of the wrong shape.
    """
    by_field = fingerprints.fingerprint_custom_components(pair)
    if config.model.frozen:
        by_field["model.frozen"] = fingerprints.fingerprint_network(pair.a)
    if config.model.start_b:
        by_field["model.start_b"] = fingerprints.fingerprint_network(pair.b)
    if components.task_a:
        by_field["loss.task_a"] = fingerprints.fingerprint_task_loss(
            components.task_a, pair.a.module.observed
        )
    if components.task_b:
        by_field["loss.task_b"] = fingerprints.fingerprint_task_loss(
            components.task_b, pair.b.module.observed
        )
    if config.train.optimizer not in OPTIMIZERS:
        by_field["train.optimizer"] = fingerprints.fingerprint_optimizer(components.optimizer)
    for name, term in components.custom_terms.items():
        if config.train.joint or term.twins:
            by_field[f"loss.own {name}"] = fingerprints.fingerprint_term(name, term, pair)
    if not config.data.a and config.data.system not in SYSTEMS:
        system = resolve_object("data.system", config.data.system, SYSTEMS)
        by_field |= fingerprints.fingerprint_system(system)
    return by_field


def _load_custom_terms(specs: str) -> dict[str, Term]:
    """Loads the comma-separated terms of `loss.own`. Each is named after its Python object."""
    terms: dict[str, Term] = {}
    for spec in specs.split(","):
        spec = spec.strip()
        if not spec:
            continue
        term = resolve_object("loss.own", spec, {})
        _, _, name = spec.rpartition(":")
        if name in TERMS or name in terms or name in _RESERVED_TERM_NAMES:
            raise ValueError(f"loss.own: the name {name} is taken; rename the term in {spec}")

        if isinstance(term, Term):
            terms[name] = term
        elif callable(term):
            terms[name] = Term(term)
        else:
            raise ValueError(f"loss.own must name a function or a conjax.Term, but {spec} is neither")
    return terms
