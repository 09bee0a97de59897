"""The initialization of a run from pretrained weights."""

from pathlib import Path

import torch

from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.core.action import GRASP
from pushgrasp.core.errors import InputError
from pushgrasp.networks.rgsa import RgsaNet

_GRASP_RESIDUAL_SCALE = 0.3
"""The factor on a pretrained grasp map that becomes the residual of a new grasp scorer."""


def load_initial_weights(model: AgentModel, path: Path) -> None:
    """Copy the weights at `path` into `model`. Inputs and outputs that they lack start at zero."""
    source = AgentModel.load(path, model.config.custom_network)
    if source.config.network != model.config.network:
        raise InputError(f"{path} has another network, which --init cannot change: {source.config.network}")
    hidden_size = source.config.grasp_scorer_hidden_size
    if hidden_size and hidden_size != model.config.grasp_scorer_hidden_size:
        raise InputError(f"{path} has grasp_scorer_hidden_size = {hidden_size}, which --init cannot change")
    tensors = model.state_dict()
    for name, tensor in source.state_dict().items():
        if name in tensors:
            overlap = tuple(
                slice(min(sizes)) for sizes in zip(tensor.shape, tensors[name].shape, strict=True)
            )
            tensors[name].zero_()[overlap] = tensor[overlap]
    if source.grasp_scorer is None and model.grasp_scorer is not None and isinstance(model.maps, RgsaNet):
        *_, head = (layer for layer in model.maps.head.modules() if isinstance(layer, torch.nn.Conv2d))
        for parameter in head.parameters():
            parameter.data.unflatten(0, (model.config.primitive_count, -1))[GRASP] *= _GRASP_RESIDUAL_SCALE
