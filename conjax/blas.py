"""Runs the BLAS and LAPACK libraries of NumPy and SciPy on one thread."""

import contextlib
import functools
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController


@contextlib.contextmanager
def limit_blas_threads(*, load_scipy: bool = True) -> Iterator[None]:
    """Limits BLAS to one thread in the whole process, and restores the previous limit on exit.

    conjax's matrices are small, so further threads only spin on the cores that a training step or another
    worker needs. They would also make the order of summation, and so the results, depend on the core count.

    Args:
        load_scipy: Whether to load SciPy's LAPACK first, which JAX calls too. Only a library that is
            already loaded can be limited. Code that needs NumPy alone passes False, because the import
            takes as long as an alignment.
    """
    with _get_threadpool_controller(load_scipy).limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _get_threadpool_controller(load_scipy: bool) -> ThreadpoolController:
    """Scans the loaded libraries once, since a scan takes about 5 ms."""
    if load_scipy:
        import scipy.linalg  # noqa: F401
    return ThreadpoolController()
