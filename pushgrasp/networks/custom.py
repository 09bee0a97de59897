"""A user's own affordance network, in place of RGSA-Net."""

import copy

import torch
from torch import Tensor, nn

from pushgrasp.core.errors import InputError
from pushgrasp.core.importing import import_callable


class CustomNetwork(nn.Module):
    """Imports `name`, given as module:Name, and checks it on a batch of `crop_size` × `crop_size` crops."""

    def __init__(self, name: str, input_channel_count: int, map_count: int, crop_size: int) -> None:
        super().__init__()
        factory = import_callable(name, "network")
        try:
            self.module = factory(input_channel_count, map_count)
        except Exception as error:
            raise InputError(
                f"cannot create the network {name}({input_channel_count}, {map_count}) from its input and "
                f"output channel counts: {type(error).__name__}: {error}"
            ) from error
        if not isinstance(self.module, nn.Module):
            raise InputError(
                f"the network {name} must be a torch.nn.Module, got {type(self.module).__name__}"
            )
        self._check_output_shape(name, (2, input_channel_count, crop_size, crop_size), map_count)
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise InputError(f"the network {name} has no trainable parameters")

    def forward(self, crops: Tensor) -> Tensor:
        logits: Tensor = self.module(crops)
        return logits

    def copy_for_inference(self) -> CustomNetwork:
        """Return a frozen copy in evaluation mode."""
        network = copy.deepcopy(self).eval().requires_grad_(False)
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def _check_output_shape(self, name: str, input_shape: tuple[int, ...], map_count: int) -> None:
        expected = (input_shape[0], map_count, *input_shape[2:])
        try:
            output = self.eval()(torch.zeros(input_shape).contiguous(memory_format=torch.channels_last))
        except Exception as error:
            raise InputError(
                f"the network {name} fails on input shape {input_shape}: {type(error).__name__}: {error}"
            ) from error
        actual = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if actual != expected:
            raise InputError(f"the network {name} must map shape {input_shape} to {expected}, got {actual}")
        self.train()
