import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# One compilation cache for the tests and the commands that they start, apart from the user's own.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(ROOT / ".pytest_cache" / f"jax-{sys.version_info.minor}")
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
os.environ.setdefault("MPLBACKEND", "Agg")
# A command that a test calls in this process must not split the CPU for the tests that follow.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
NO_TWINS_OR_FIGURES = {"train__independent": False, "report__figures": False}


def build_command_line(*arguments):
    return [sys.executable, "-m", "conjax", *map(str, arguments)]


def run_command(*arguments, env=None, **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    return subprocess.run(
        build_command_line(*arguments),
        capture_output=True,
        text=True,
        env=environment,
        timeout=600,
        **options,
    )


def build_smoke_config(**settings):
    """The smoke config, with fields given as train__steps=10."""
    import conjax
    from conjax.config.loading import override_fields

    return override_fields(
        conjax.load_config("smoke"), {name.replace("__", "."): value for name, value in settings.items()}
    )


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """The directory of a finished smoke run. Tests must not change it."""
    import conjax

    directory = tmp_path_factory.mktemp("smoke") / "run"
    conjax.train(build_smoke_config(), directory, progress=False)
    return directory


@pytest.fixture(scope="module", autouse=True)
def clear_compilation_caches():
    """Compiled programs accumulate until the process runs out of memory mappings."""
    yield
    if "jax" in sys.modules:
        sys.modules["jax"].clear_caches()
