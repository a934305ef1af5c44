"""The settings that JAX reads when it starts: the compilation cache, the CPU devices and XLA's options."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_NO_UNROLLING_FLAG = "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling=1"
_UNSET_DEVICE_COUNT = -1
"""The default of `jax_num_cpu_devices`."""


def enable_compilation_cache() -> None:
    """Caches every compiled program in JAX_COMPILATION_CACHE_DIR, or else in the user's cache directory."""
    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        jax.config.update("jax_compilation_cache_dir", str(Path(cache_home) / "conjax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def start_cpu_devices(device_count: int) -> None:
    """Starts JAX with `device_count` CPU devices, unless the user chose a count or JAX has started."""
    if _has_cpu_device_count() or not _set_cpu_device_count(device_count):
        return
    with _disable_loop_unrolling():
        _start_compiler()


@contextlib.contextmanager
def reserve_cpu_devices(device_count: int) -> Iterator[threading.Event]:
    """Prepares for user code that may start JAX, such as a config file that creates an array.

    JAX fixes its devices when it starts. If the body starts it, it gets `device_count` CPU devices, as from
    `start_cpu`. Otherwise the settings are restored. A count that the user chose is never changed.

    Yields:
        An event that is set on exit if JAX has started with the reserved devices.
    """
    import jax

    has_started = threading.Event()
    if _has_cpu_device_count() or not _set_cpu_device_count(device_count):
        yield has_started
        return

    with _disable_loop_unrolling():
        try:
            yield has_started
        finally:
            is_unchanged = jax.config.values["jax_num_cpu_devices"] == device_count
            if is_unchanged and not _set_cpu_device_count(_UNSET_DEVICE_COUNT):
                _start_compiler()
                has_started.set()


def _start_compiler() -> None:
    """Compiles an empty program, which starts the backend and makes XLA read XLA_FLAGS."""
    import jax

    jax.jit(lambda: None).lower().compile()


def _has_cpu_device_count() -> bool:
    import jax

    return jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")


def _set_cpu_device_count(device_count: int) -> bool:
    """Returns False if the count cannot change, because JAX has started."""
    import jax

    try:
        jax.config.update("jax_num_cpu_devices", device_count)
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def _disable_loop_unrolling() -> Iterator[None]:
    """Stops LLVM from unrolling a loop over 16 sequences into scalar code, if XLA starts in the body.

    XLA reads this option only from the environment, once. It is removed on exit because it changes rounding,
    so child processes must not inherit it.
    """
    prefix = f"{_NO_UNROLLING_FLAG} "
    os.environ["XLA_FLAGS"] = prefix + os.environ.get("XLA_FLAGS", "")
    try:
        yield
    finally:
        user_flags = os.environ.pop("XLA_FLAGS", "").replace(prefix, "", 1)
        if user_flags:
            os.environ["XLA_FLAGS"] = user_flags
