"""Loads config files and the objects that a config names, and accesses fields by dotted name."""

import functools
import importlib.resources
import os
import pkgutil
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict


def load_config(name: str | os.PathLike[str]) -> ConfigDict:
    """Executes a Python config file, and calls its `get_config()`.

    Args:
        name: The path of the file, or the name of a bundled config, such as "lorenz".

    Returns:
        The config. It is locked, so that assigning to an unknown field is an error.

    Raises:
        ValueError: If the file does not exist, raises an exception, or does not return a `ConfigDict`.
    """
    path = _find_config_file(name)
    try:
        config = _execute_file(path)["get_config"]()
    except Exception as error:
        if error.args == ("get_config",):
            raise ValueError(f"config file {name}: it defines no get_config()") from error
        raise ValueError(f"config file {name}: {_format_error(error)}") from error
    if not isinstance(config, ConfigDict):
        raise ValueError(
            f"config file {name}: get_config() must return a ConfigDict such as conjax.base_config(), "
            f"not a {type(config).__name__}"
        )
    return config.lock()


def override_fields(config: ConfigDict, settings: Mapping[str, Any]) -> ConfigDict:
    """Copies a config, and sets fields of the copy.

    Args:
        config: The config, which is not modified.
        settings: The new values by dotted name, such as `{"train.steps": 100}`.

    Returns:
        The locked copy.

    Raises:
        ValueError: If a field is unknown, or a value has the wrong type.
    """
    config = config.copy_and_resolve_references().lock()
    for name, value in settings.items():
        *group_names, field = name.split(".")
        try:
            group = functools.reduce(getattr, group_names, config)
            group[field] = value
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"config field {name}: {_format_error(error)}") from error
    return config


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the values of a nested config by dotted name, with `prefix` before each name."""
    fields: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict | ConfigDict):
            fields |= flatten_config(value, f"{prefix}{name}.")
        else:
            fields[prefix + name] = value
    return fields


def resolve_object(field: str, name: str, built_in: Mapping[str, Any]) -> Any:
    """Finds the object that a config field names.

    Args:
        field: The dotted name of the field, for error messages.
        name: Its value: a key of `built_in`, "package.module:name" or "path/file.py:name".
        built_in: The built-in objects that the field accepts, by name.

    Returns:
        The object. A file is executed again only after it has been modified.

    Raises:
        ValueError: If `name` has none of these forms, or the object cannot be loaded.
    """
    if name in built_in:
        return built_in[name]

    location, _, attribute = name.rpartition(":")
    if not location:
        choices = f"choose from {', '.join(built_in)}, or " if built_in else ""
        raise ValueError(f"{field} is {name!r}; {choices}give file.py:name or module:name")

    try:
        if location.endswith(".py"):
            path = Path(location)
            return _load_file_globals(path.resolve(), path.stat().st_mtime_ns)[attribute]
        return pkgutil.resolve_name(name)
    except Exception as error:
        cause = f"{type(error).__name__}: {_format_error(error)}"
        raise ValueError(f"{field}: cannot load {name}: {cause}") from error


def _find_config_file(name: str | os.PathLike[str]) -> Path:
    if Path(name).is_file():
        return Path(name)
    bundled_paths = _list_bundled_configs()
    if str(name) not in bundled_paths:
        raise ValueError(f"no config file {name}; give a path, or one of {', '.join(sorted(bundled_paths))}")
    return bundled_paths[str(name)]


def _list_bundled_configs() -> dict[str, Path]:
    package_directory = Path(str(importlib.resources.files("conjax")))
    # A wheel has the configs inside the package, and a checkout has them beside it.
    config_directory = package_directory / "configs"
    if not config_directory.is_dir():
        config_directory = package_directory.parent / "configs"
    return {path.stem: path for path in config_directory.glob("[!_]*.py")}


@functools.cache
def _load_file_globals(path: Path, modification_time: int) -> dict[str, Any]:
    """Executes a file once per modification time.

    A name then gives the same object each time, so JAX reuses the programs that it compiled for that object.
    """
    return _execute_file(path)


def _execute_file(path: Path) -> dict[str, Any]:
    return runpy.run_path(str(path), run_name="conjax_user_file")


def _format_error(error: Exception) -> str:
    """Returns the message of an exception on one line."""
    if isinstance(error, KeyError | AttributeError) and error.args:
        message = str(error.args[0])
    else:
        message = str(error)
    # ml_collections nests the repr of a KeyError in its message, and appends a list of all other fields.
    message = message.replace("\\n", " ").strip("'")
    message, _, _ = message.partition("Other fields present")
    return " ".join(message.split())
