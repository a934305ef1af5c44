"""Applies the rules to the evidence, and records each check."""

import string
from dataclasses import dataclass
from typing import Any

from conjax.alignment.thresholds import Thresholds
from conjax.alignment.verdict.evidence import Evidence
from conjax.alignment.verdict.rules import DIFFERENT, RULES, Bounds, Rule
from conjax.storage.alignments import CHECK_NUMBER_KEYS

# An upper bound that a rule invalidates rises to at least one standard deviation.
_UNINFORMATIVE_UPPER_BOUND = 1.0


@dataclass(frozen=True)
class Check:
    """The record of one rule.

    Attributes:
        name: The name of the rule.
        numbers: The values that the rule's reason cites, by their stored keys.
        decided: Whether this rule decided the verdict.
    """

    name: str
    numbers: dict[str, Any]
    decided: bool


@dataclass(frozen=True)
class Decision:
    """A verdict, with the score and the interval to report. See `Alignment` for the fields."""

    verdict: str
    reason: str
    score: float
    interval: tuple[float, float]
    witness: str | None
    checks: tuple[Check, ...]


def decide_verdict(evidence: Evidence, thresholds: Thresholds) -> Decision:
    """Applies the first rule that matches the evidence.

    Args:
        evidence: The measurements of one comparison.
        thresholds: The thresholds that the rules read.

    Returns:
        The decision, with a check for each rule up to the one that decided.
    """
    checks = []
    for rule in RULES:
        values = _get_cited_values(rule, evidence)
        numbers = {CHECK_NUMBER_KEYS[name]: value for name, value in values.items()}
        has_decided = bool(rule.applies(evidence, thresholds))
        checks.append(Check(rule.name, numbers, has_decided))
        if has_decided:
            break

    lower_bound = evidence.score_lower_bound
    upper_bound = evidence.score_upper_bound
    if Bounds.LOWER in rule.invalidated_bounds:
        lower_bound = 0.0
    if Bounds.UPPER in rule.invalidated_bounds:
        upper_bound = max(upper_bound, _UNINFORMATIVE_UPPER_BOUND)

    witness = None
    if rule.verdict == DIFFERENT:
        lower_bound = max(lower_bound, evidence.tolerance)
        witness = evidence.invariant_mismatch

    return Decision(
        verdict=rule.verdict,
        reason=rule.message_template.format(**values),
        score=max(evidence.score, upper_bound / 2),
        interval=(lower_bound, upper_bound),
        witness=witness,
        checks=tuple(checks),
    )


def _get_cited_values(rule: Rule, evidence: Evidence) -> dict[str, Any]:
    """Returns the fields of `evidence` that the rule's message names."""
    names = [name for _, name, _, _ in string.Formatter().parse(rule.message_template) if name]
    return {name: getattr(evidence, name) for name in names}
