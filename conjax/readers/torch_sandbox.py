"""Calls a copy of a PyTorch module, so that the original and PyTorch's global state do not change.

This module imports PyTorch. Import it only when the caller has passed a PyTorch module.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def isolate_torch_state() -> Iterator[None]:
    """Runs PyTorch on the CPU in full precision, without gradients, and then restores its random state."""
    # oneDNN multiplies float32 matrices in bfloat16 after `torch.set_float32_matmul_precision("medium")`.
    was_onednn_enabled = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = False
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.device("cpu"),
        ):
            yield
    finally:
        torch.backends.mkldnn.enabled = was_onednn_enabled


def reset_random_state() -> None:
    """Seeds PyTorch's CPU generator, so that a module that draws its initial state draws the same one."""
    torch.default_generator.manual_seed(0)


def copy_module(module: Any) -> Any:
    """Returns a deep copy of `module` on the CPU, in evaluation mode and in at least single precision."""
    with _DetachOnCopy():
        module_copy = copy.deepcopy(module)
    module_copy.cpu()
    module_copy.eval()
    if get_float_dtype(module_copy) == torch.float32:
        module_copy.float()
    return module_copy


def get_float_dtype(module: Any) -> Any:
    """Returns float64 if `module` has a parameter of that type, and float32 otherwise."""
    if any(parameter.dtype == torch.float64 for parameter in module.parameters()):
        return torch.float64
    return torch.float32


def has_forward(module: Any) -> bool:
    """Returns whether `module` can be called. Containers such as `nn.ModuleDict` cannot."""
    return getattr(module.forward, "__func__", None) is not torch.nn.Module.forward


def flatten_tensors(value: Any) -> list[np.ndarray]:
    """Returns a float64 copy of each tensor in nested tuples, lists and mappings, in order."""
    if isinstance(value, torch.Tensor):
        return [value.detach().to(torch.float64, copy=True).numpy()]
    if isinstance(value, Mapping):
        value = list(value.values())
    arrays = []
    if isinstance(value, tuple | list):
        for element in value:
            arrays.extend(flatten_tensors(element))
    return arrays


class _DetachOnCopy(torch.overrides.TorchFunctionMode):
    """Lets `copy.deepcopy` copy a tensor that is part of an autograd graph, such as a cached state."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if function is torch.Tensor.__deepcopy__:
            return args[0].detach().to("cpu", copy=True)
        return function(*args, **(kwargs or {}))
