"""The gradient updates of the affordance maps."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.affordance.predictor import normalize_crops
from pushgrasp.core.action import GRASP, PRIMITIVES
from pushgrasp.networks.device import create_autocast
from pushgrasp.training.affordance.augmentation import augment_batch
from pushgrasp.training.affordance.config import ScheduleConfig
from pushgrasp.training.affordance.replay import Rows
from pushgrasp.training.optimizers import Muon, WeightAverage

WARMUP_UPDATES = 40


class AveragingLearner:
    """Trains a copy of `averaged_network`, which then holds the moving average of the copy, and acts."""

    def __init__(self, averaged_network: nn.Module, learning_rate: float) -> None:
        self.network, self._learning_rate = copy.deepcopy(averaged_network).train(), learning_rate
        self.optimizers: dict[str, torch.optim.Optimizer] = {}
        self.update_count = 0
        self._average = WeightAverage(self.network, averaged_network)

    def apply_gradients(self, loss: torch.Tensor, learning_rate_scale: float) -> None:
        """Take one optimizer step on `loss`, and update the average."""
        self.update_count += 1
        self.network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
        scale = min(self.update_count / WARMUP_UPDATES, learning_rate_scale)
        for optimizer in self.optimizers.values():
            optimizer.param_groups[0]["lr"] = self._learning_rate * scale
            optimizer.step()
        # The average spans about the last twentieth of the updates.
        self._average.update(max(1 / (1 + self.update_count / 20), 0.002))


def create_convolution_optimizers(
    network: nn.Module, schedule: ScheduleConfig
) -> dict[str, torch.optim.Optimizer]:
    """Return Muon for the convolution kernels of `network`, if `schedule.muon`, and Adam for the rest."""
    parameters, optimizers = dict(network.named_parameters()), dict[str, torch.optim.Optimizer]()
    if schedule.muon:
        # The head has too few outputs to benefit from orthogonalization.
        names = [name for name, parameter in parameters.items() if parameter.ndim == 4 and "head" not in name]
        optimizers["muon"] = Muon(map(parameters.pop, names), schedule.learning_rate, schedule.weight_decay)
    adam = torch.optim.Adam(
        [{"params": list(parameters.values())}], schedule.learning_rate, betas=(0.9, 0.98), fused=True
    )
    return {**optimizers, "adam": adam}


class MapLearner(AveragingLearner):
    """Minimizes the cross-entropy at each labeled pixel. The grasp map is a residual on the grasp logits."""

    def __init__(self, model: AgentModel, schedule: ScheduleConfig, device: torch.device) -> None:
        model.maps.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        super().__init__(model.maps, schedule.learning_rate)
        self._grasp_scorer, self._device = model.grasp_refiner or model.grasp_scorer, device
        self.optimizers = create_convolution_optimizers(self.network, schedule)

    def update(self, batch: Rows, learning_rate_scale: float, rng: np.random.Generator) -> dict[str, float]:
        """Take one step on `batch`, and return the loss of each primitive."""
        crops, pixels = augment_batch(batch, rng)
        sample, slot = np.nonzero(batch["weights"])
        primitive, row, column = pixels[sample, slot].T
        values, weights = (
            torch.from_numpy(batch[name][sample, slot]).to(self._device) for name in ("values", "weights")
        )
        with create_autocast(self._device):
            logits = self.network(normalize_crops(crops, self._device))[
                sample, primitive, row, column
            ].float()
        if self._grasp_scorer is not None:
            with torch.no_grad():
                grasp_logits = self._grasp_scorer(torch.from_numpy(batch["features"][sample, slot]).float())[
                    :, 0
                ]
            logits = logits + (grasp_logits * torch.from_numpy(primitive == GRASP)).to(self._device)
        losses = functional.binary_cross_entropy_with_logits(logits, values, reduction="none")
        self.apply_gradients(losses @ weights / weights.sum(), learning_rate_scale)
        label_losses = losses.detach().cpu().numpy()
        return {
            f"loss/{PRIMITIVES[index]}": float(label_losses[primitive == index].mean())
            for index in np.unique(primitive)
        }
