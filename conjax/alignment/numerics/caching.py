"""Memoization that stores each result on the object that it was computed from."""

import functools
from collections.abc import Callable
from typing import Any, cast


def memoize_on_instance[Function: Callable[..., Any]](function: Function) -> Function:
    """Stores the results of `function` in the `cache` dict of its first argument.

    Unlike with `functools.cache`, a result is freed with that object, and is pickled with it when `pairwise`
    sends the object to a worker. Any further arguments must be positional and hashable.
    """

    @functools.wraps(function)
    def memoized(instance: Any, *arguments: Any) -> Any:
        key = (memoized, *arguments)
        if key not in instance.cache:
            instance.cache[key] = function(instance, *arguments)
        return instance.cache[key]

    return cast(Function, memoized)
