"""The training step in PyTorch, with its own GRU kernels, batched loss terms and fused AdamW.

Sequences have the shape (time, batch, channels). `problem` is a `train_step.ReferenceProblem`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss


class TorchPredictor(nn.Module):
    """conjax's GRU model, whose state is the concatenation of both layers' states.

    It has two one-layer GRUs, because a two-layer `nn.GRU` does not return the states of its first layer.
    """

    def __init__(self, params: dict[str, Any]) -> None:
        super().__init__()
        self.first = _create_gru(params["first"])
        self.second = _create_gru(params["second"])
        self.readout = _create_linear(params["readout"]["weight"], params["readout"]["bias"])

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        first_states, _ = self.first(x)
        second_states, _ = self.second(first_states)
        return torch.cat([first_states, second_states], -1)

    def step(self, z: torch.Tensor) -> torch.Tensor:
        first_state, second_state = z.chunk(2, -1)
        first_state = torch.gru_cell(self.readout(z), first_state, *self.first.all_weights[0])
        second_state = torch.gru_cell(first_state, second_state, *self.second.all_weights[0])
        return torch.cat([first_state, second_state], -1)

    def roll_out(self, z: torch.Tensor, step_count: int) -> list[torch.Tensor]:
        """Returns `z` and the `step_count` states that follow it in closed loop."""
        orbit = [z]
        for _ in range(step_count):
            orbit.append(self.step(orbit[-1]))
        return orbit


class Objective(nn.Module):
    """Both models and the map. Calling it returns conjax's training loss."""

    def __init__(self, problem: Any) -> None:
        super().__init__()
        self.a = TorchPredictor(problem.params_a)
        self.b = TorchPredictor(problem.params_b)
        self.h = _create_linear(*problem.map_params)
        self.term_weights = problem.term_weights
        self.burn_in = problem.burn_in
        self.horizon = problem.horizon

    def forward(self, x: torch.Tensor, y: torch.Tensor, start_times: torch.Tensor) -> torch.Tensor:
        return self.compute_loss(self.a.encode(x[:-1]), self.b.encode(y[:-1]), x, y, start_times)

    def compute_loss(
        self,
        states_a: torch.Tensor,
        states_b: torch.Tensor,
        x: torch.Tensor,
        y: torch.Tensor,
        start_times: torch.Tensor,
    ) -> torch.Tensor:
        z = states_a[self.burn_in :].flatten(0, 1)
        w = states_b[self.burn_in :].flatten(0, 1)
        mapped = self.h(z)
        gram = self.h.weight.T @ self.h.weight
        terms = {
            "task_a": mse_loss(self.a.readout(z), x[self.burn_in + 1 :].flatten(0, 1)),
            "task_b": mse_loss(self.b.readout(w), y[self.burn_in + 1 :].flatten(0, 1)),
            "commuting": mse_loss(self.h(self.a.step(z)), self.b.step(mapped)) / _compute_variance(mapped),
            "pairing": mse_loss(mapped, w) / _compute_variance(w),
            "conditioning": gram.trace() * torch.linalg.inv(gram).trace() / len(gram) ** 2 - 1,
        }

        orbit_a = self.a.roll_out(states_a[start_times].flatten(0, 1), self.horizon)
        mapped_starts = self.h(orbit_a[0])
        mapped_orbit = self.b.roll_out(mapped_starts, self.horizon)
        rollout_error = mse_loss(self.h(torch.stack(orbit_a[2:])), torch.stack(mapped_orbit[2:]))
        terms["rollout"] = rollout_error / _compute_variance(mapped_starts)

        orbit_b = self.b.roll_out(states_b[start_times].flatten(0, 1), self.horizon - 1)
        target_times = start_times + torch.arange(2, self.horizon + 1, device=start_times.device)[:, None]
        forecasts_a = self.a.readout(torch.stack(orbit_a[1:-1]))
        forecasts_b = self.b.readout(torch.stack(orbit_b[1:]))
        terms["prediction_a"] = mse_loss(forecasts_a, x[target_times].flatten(1, 2))
        terms["prediction_b"] = mse_loss(forecasts_b, y[target_times].flatten(1, 2))
        return sum(weight * terms[name] for name, weight in self.term_weights.items())


def build_step(problem: Any, use_torch_compile: bool) -> tuple[float, list[Callable[[], None]]]:
    """Creates an optimizer step.

    Args:
        problem: The weights and the batch.
        use_torch_compile: Whether to compile the loss terms.

    Returns:
        The loss at the initial weights, and a function that takes a step for each of several thread counts.
    """
    torch.backends.cudnn.allow_tf32 = False
    device = "cuda" if torch.cuda.is_available() else "cpu"
    objective = Objective(problem).to(device)
    batch = [torch.tensor(array, device=device) for array in (problem.x, problem.y, problem.start_times)]
    optimizer = torch.optim.AdamW(objective.parameters(), lr=1e-4, fused=True)
    if use_torch_compile:
        # `torch.compile` leaves `nn.GRU` to its own kernel, so everything after it is compiled as one graph.
        objective.compute_loss = torch.compile(objective.compute_loss, dynamic=False)

    def take_step(thread_count: int) -> None:
        if thread_count != torch.get_num_threads():
            torch.set_num_threads(thread_count)
        optimizer.zero_grad()
        objective(*batch).backward()
        nn.utils.clip_grad_norm_(objective.parameters(), 1.0, foreach=True)
        optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()

    # A small model can be faster on fewer threads, so on a CPU the count is halved down to 1.
    thread_counts = [torch.get_num_threads()]
    while device == "cpu" and thread_counts[-1] > 1:
        thread_counts.append(thread_counts[-1] // 2)
    return objective(*batch).item(), [functools.partial(take_step, count) for count in thread_counts]


def _compute_variance(states: torch.Tensor) -> torch.Tensor:
    return (states - states.mean(0)).square().mean()


def _create_gru(params: dict[str, Any]) -> nn.GRU:
    input_params = params["input"]
    state_params = params["state"]
    layer = nn.GRU(input_params["weight"].shape[1], state_params["weight"].shape[1])
    layer.load_state_dict(
        {
            "weight_ih_l0": torch.tensor(input_params["weight"]),
            "bias_ih_l0": torch.tensor(input_params["bias"]),
            "weight_hh_l0": torch.tensor(state_params["weight"]),
            "bias_hh_l0": torch.tensor(state_params["bias"]),
        }
    )
    return layer


def _create_linear(weight: np.ndarray, bias: np.ndarray) -> nn.Linear:
    output_size, input_size = weight.shape
    layer = nn.Linear(input_size, output_size)
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return layer
