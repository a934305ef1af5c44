"""Patterns for the names of columns and arrays. A name only suggests a role: the values must agree."""

import re
from enum import Enum

_TIME_UNIT = (
    r"((in)?(s|sec|secs|seconds?|ms|msec|millis|milliseconds|us|µs|ns|min|minutes|h|hours|days|utc))?"
)
_ID_SUFFIX = r"(id|idx|index|no|nr|num|number|name)?"

# The parts of a name that are removed before it is matched.
_IGNORED_PARTS = re.compile(
    r"""
    ^T\s*([(\[][^s]*)?$  # a capital T, alone or with a unit other than seconds: a temperature or a duration
    | [(\[].*            # a unit in brackets
    | [\W_]              # punctuation and spaces
    """,
    re.VERBOSE,
)
_LOWERCASE_T = re.compile(r"t(\b|_|ms|sec)")


class NamePattern(Enum):
    """A regular expression for the names of one role, in lower case and without punctuation."""

    TIME = rf"(elapsed|sim|rel)?(times?|timestamps?|datetime|date|zeit|tiempo){_TIME_UNIT}|seconds"
    # Separate from TIME, because names such as Ts and Th may also be temperatures.
    ABBREVIATED_TIME = rf"(elapsed|sim|rel)?(t|temps){_TIME_UNIT}|tt|tout|teval|tspan|tvec"
    INDEX = rf"index|idx|unnamed\d+|level\d|(row|frame|sample|step|timestep|tick|iter(ation)?)s?{_ID_SUFFIX}"
    TRIAL = rf"id|(trial|episode|run|traj(ectory)?|seq(uence)?|segment|session|subject|track){_ID_SUFFIX}"
    BLOCK = rf"(block|rep(eat|etition|licate)?){_ID_SUFFIX}"
    CONDITION = rf"(cond(ition)?|target|direction|label|class|stim(ulus)?|cue|trialtype)s?{_ID_SUFFIX}"
    SAMPLING_PERIOD = r"(dt|ts|deltat|sampl(e|ing)(time|period|interval))(s|sec)?"
    SAMPLING_RATE = r"(fs|fps|s?rate|sr|sfreq|fsample|(sampl(e|ing)|frame)(rate|freq(uency)?))(hz)?"
    COMMENT = r"(note|remark|comment)s?"


def matches_name(name: str, *patterns: NamePattern) -> bool:
    """Returns whether `name` matches one of `patterns`, ignoring case, punctuation and a bracketed unit."""
    normalized_name = _IGNORED_PARTS.sub("", name).lower()
    return any(re.fullmatch(pattern.value, normalized_name) for pattern in patterns)


def is_rate_name(name: str) -> bool:
    """Returns whether `name` suggests a sampling rate or its reciprocal, the sampling period."""
    return matches_name(name, NamePattern.SAMPLING_RATE, NamePattern.SAMPLING_PERIOD)


def is_possible_time_name(name: str) -> bool:
    """Returns whether `name` may mean time. This includes ambiguous abbreviations such as `Ts`."""
    return matches_name(name, NamePattern.TIME, NamePattern.ABBREVIATED_TIME)


def is_unambiguous_time_name(name: str) -> bool:
    """Returns whether `name` is like `time` or is a lower-case `t`, with or without a unit."""
    if matches_name(name, NamePattern.TIME):
        return True
    return matches_name(name, NamePattern.ABBREVIATED_TIME) and bool(_LOWERCASE_T.match(name))


def sort_naturally(names: list[str]) -> list[str]:
    """Returns `names` sorted with digit sequences compared as numbers, so trial_2 precedes trial_10."""
    return sorted(names, key=_split_digits)


def _split_digits(name: str) -> list[str | int]:
    parts: list[str | int] = list(re.split(r"(\d+)", name))
    parts[1::2] = [int(digits) for digits in parts[1::2]]
    return parts
