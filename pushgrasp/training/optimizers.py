"""Weight averaging, AdamW on a cosine schedule, and Muon."""

import copy
import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_WARMUP_UPDATES = 100
_AVERAGING_INTERVAL = 8
_MUON_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_ITERATIONS = (3.4445, -4.7750, 2.0315), 4


class WeightAverage:
    """Maintains `average`, a module of the same shape on the same device, as a moving average of `network`.

    It covers the parameters and the floating-point buffers, such as batch normalization's statistics.
    """

    def __init__(self, network: nn.Module, average: nn.Module) -> None:
        self._network_tensors, self._average_tensors = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (network, average)
        )

    def update(self, fraction: float) -> None:
        """Move the average by this `fraction` of its distance to the network."""
        torch._foreach_lerp_(self._average_tensors, self._network_tensors, fraction)


class AveragedAdamW[Network: nn.Module]:
    """Trains `network` with a linear warmup and a cosine decay. `average` holds the weights for inference."""

    def __init__(self, network: Network, learning_rate: float = 2e-3, weight_decay: float = 0.05) -> None:
        self.network, self._learning_rate, self.update_count = network, learning_rate, 0
        self.average = copy.deepcopy(network).requires_grad_(False).eval()
        self._weight_average = WeightAverage(network, self.average)
        self._parameters = list(network.parameters())
        groups = [
            {
                "params": [tensor for tensor in self._parameters if tensor.ndim > 1],
                "weight_decay": weight_decay,
            },
            {"params": [tensor for tensor in self._parameters if tensor.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

    def update(self, loss: torch.Tensor, progress: float) -> None:
        """Take one gradient step on `loss`. `progress` is the completed fraction of training, from 0 to 1."""
        self.update_count += 1
        warmup = min(self.update_count / _WARMUP_UPDATES, 1.0)
        for group in self.optimizer.param_groups:
            group["lr"] = self._learning_rate * warmup * (1 + math.cos(math.pi * min(progress, 1.0))) / 2
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        self.optimizer.step()
        if self.update_count % _AVERAGING_INTERVAL == 0:
            # As in Diffusion Policy, the average decays by 1 − updates^−¾ per update.
            self._weight_average.update(1 - (1 - self.update_count**-0.75) ** _AVERAGING_INTERVAL)


class Muon(torch.optim.Optimizer):
    """Muon in float32, also for convolutions. PyTorch's uses bfloat16, which most CPUs only emulate.

    Steps are scaled to AdamW's typical size, so that the two can share a learning-rate schedule.
    """

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        super().__init__([{"params": list(parameters)}], {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            if not (state := self.state[parameter]):
                state["momentum"] = torch.zeros_like(parameter)
            momentum = state["momentum"].lerp_(parameter.grad, 1 - _MUON_MOMENTUM)
            nesterov_gradient = parameter.grad.lerp(momentum, _MUON_MOMENTUM).flatten(1)
            step_size = 0.2 * max(nesterov_gradient.shape) ** 0.5 * group["lr"]
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
            parameter.sub_(_orthogonalize(nesterov_gradient).reshape(parameter.shape), alpha=step_size)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values brought near 1 by Newton–Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
