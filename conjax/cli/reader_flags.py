"""The flags of `conjax align` that correspond to the keyword arguments of `read_recording`.

Each option has a shared flag, such as `--stride`, and one for each file, such as `--stride-b` for the second.
"""

import argparse
import re
from string import ascii_lowercase
from typing import Any

_READER_FLAGS: dict[str, dict[str, Any]] = {
    "channels_first": {"action": "store_const", "const": True, "help": "arrays are (channels, time)"},
    "axes": {"metavar": "ORDER", "help": "any other axis order, such as time,trials,channels"},
    "columns": {"help": "the state columns: names or indices from 0, as in x,y or 2:10; or all"},
    "time_column": {"metavar": "COLUMN", "help": "the column or array that holds the time; or none"},
    "trial_column": {"metavar": "COLUMN", "help": "the column or array that labels trials"},
    "inputs": {"metavar": "SOURCE", "help": "the system's inputs: columns, another array, or FILE[:KEY]"},
    "conditions": {"metavar": "SOURCE", "help": "each trial's label: a column, another array, or FILE[:KEY]"},
    "stride": {"type": int, "metavar": "N", "help": "keep every Nth sample"},
    "dt": {"type": float, "help": "the time between rows, overriding the value from the file"},
    "delimiter": {"metavar": "CHARACTER", "help": "a text file's delimiter; or tab, or space"},
    "decimal": {"metavar": "MARK", "help": "a text file's decimal mark, a point or a comma"},
    "header": {"choices": ("yes", "no"), "help": "whether a first row of numbers names the columns"},
    "empty_rows": {"choices": ("gap", "skip"), "help": "how to interpret lines without values"},
    "encoding": {"help": "a text file's encoding (default: UTF-8)"},
}
_AXIS_ORDER_OPTIONS = ("axes", "channels_first")
"""These exclude each other, so either one for a single file overrides both shared flags."""
_KEYWORD_PATTERN = re.compile(rf"(?<= )({'|'.join(_READER_FLAGS)})=(True|False)?")


def add_reader_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the shared flags, and the flags for each file, which `--help` does not list."""
    group = parser.add_argument_group(
        "reading files",
        "Unambiguous files need none of these. Each applies to all files; add -a, -b, -c... for only the "
        "first, second or third, as in --stride-b=2.",
    )
    for option, settings in _READER_FLAGS.items():
        group.add_argument(_format_flag(option), **settings)
        hidden_settings: dict[str, Any] = settings | {"help": argparse.SUPPRESS}
        for letter in ascii_lowercase:
            group.add_argument(_format_flag(option, letter), **hidden_settings)


def check_reader_flags(args: argparse.Namespace) -> None:
    """Raises ValueError if a flag refers to a file beyond the last of `args.files`."""
    file_count = len(args.files)
    for letter in ascii_lowercase[file_count:]:
        for option in _READER_FLAGS:
            if getattr(args, f"{option}_{letter}") is not None:
                flag = _format_flag(option, letter)
                raise ValueError(f"{flag} is given, but there are only {file_count} files")


def get_reader_options(args: argparse.Namespace, file_index: int) -> dict[str, Any]:
    """Returns the options that were given for one file, whose own flags override the shared ones."""
    shared_options = _get_given_options(args, suffix="")
    file_options = _get_given_options(args, suffix=f"_{_get_file_letter(file_index)}")
    if any(option in file_options for option in _AXIS_ORDER_OPTIONS):
        for option in _AXIS_ORDER_OPTIONS:
            shared_options.pop(option, None)
    return shared_options | file_options


def replace_keywords_with_flags(message: str, file_index: int) -> str:
    """Rewrites the keyword arguments in a reader's error message as the flags of one file.

    Returns:
        The message, with `header=True` as `--header-b=yes` for the file of index 1, for example.
    """

    def format_match(match: re.Match[str]) -> str:
        option, boolean_value = match.groups()
        flag = _format_flag(option, _get_file_letter(file_index))
        if option == "channels_first":  # This flag takes no value.
            return flag
        return flag + {"True": "=yes", "False": "=no", None: "="}[boolean_value]

    return _KEYWORD_PATTERN.sub(format_match, message)


def _get_given_options(args: argparse.Namespace, suffix: str) -> dict[str, Any]:
    options = {}
    for option in _READER_FLAGS:
        value = getattr(args, option + suffix, None)
        if value is not None:
            options[option] = value
    return options


def _get_file_letter(file_index: int) -> str:
    """Returns the letter of a file's flags, or "" after the 26th file, which has only the shared flags."""
    return ascii_lowercase[file_index : file_index + 1]


def _format_flag(option: str, letter: str = "") -> str:
    flag = "--" + option.replace("_", "-")
    return f"{flag}-{letter}" if letter else flag
