"""The trainable parameters of an affordance agent, and their weights file."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pushgrasp.agents import repetition
from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.agents.sampling.patches import REFINER_INPUT_SIZE
from pushgrasp.agents.situation import CONTEXT_FEATURES, FEATURES, REMOVAL_FEATURES, get_best_values
from pushgrasp.core.errors import InputError
from pushgrasp.core.importing import check_import_consent
from pushgrasp.networks.custom import CustomNetwork
from pushgrasp.networks.dqac import Dqac, build_mlp
from pushgrasp.networks.rgsa import RgsaNet
from pushgrasp.sim.grasp_contacts import CONTACT_FEATURE_COUNT
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.weights import load_module_state, load_tensors, read_description, save_tensors

KIND = "affordance"
_REFINER_WIDTH_FACTOR = 3


class AgentModel(nn.Module):
    """The network of the `maps`, the grasp networks, the selector, and the `repetition_parameters`.

    Only training runs the `contact_model`, whose inputs come from the simulator's true geometry.
    """

    repetition_parameters: Tensor
    retry_penalty: Tensor

    def __init__(self, config: AgentConfig) -> None:
        super().__init__()
        self.config = config
        feature_count = len(FEATURES) + config.removals * len(REMOVAL_FEATURES)
        feature_count += config.predicts_returns * len(CONTEXT_FEATURES)
        channel_counts = (config.input_channel_count, config.primitive_count)
        self.maps = (
            RgsaNet(config.network, *channel_counts)
            if config.custom_network is None
            else CustomNetwork(config.custom_network, *channel_counts, config.crop.size)
        )
        has_prior = config.prior_exponent and config.predicts_probabilities
        prior = partial(_compute_prior_logits, config) if has_prior else None
        self.dqac = Dqac(feature_count, config.primitive_count, prior) if config.selector == "dqac" else None
        self.classifier = build_mlp(feature_count, 1) if config.selector == "classifier" else None
        hidden_size = config.grasp_scorer_hidden_size
        self.grasp_scorer = build_mlp(config.grasp_feature_count, 1, hidden_size) if hidden_size else None
        self.grasp_refiner = self.contact_model = None
        if config.has_grasp_refiner:
            self.grasp_refiner = build_mlp(REFINER_INPUT_SIZE, 1, _REFINER_WIDTH_FACTOR * hidden_size)
            self.contact_model = build_mlp(CONTACT_FEATURE_COUNT, 1)
        self.register_buffer("repetition_parameters", torch.tensor(repetition.DEFAULT_PARAMETERS))
        self.register_buffer("retry_penalty", torch.zeros(()))
        self.register_load_state_dict_pre_hook(_add_default_repetition_parameters)

    @classmethod
    def load(cls, path: Path, network: str | None = None) -> AgentModel:
        """Return the model in the weights file at `path`. `network` must be its custom network, if any."""
        tensors, description = load_tensors(path, KIND)
        config = parse_record(AgentConfig, description.get("config"), path)
        check_import_consent("--network", config.custom_network, network, path)
        model = cls(config)
        load_module_state(model, tensors, path)
        return model

    def save(self, path: Path, provenance: dict[str, Any]) -> None:
        """Write the weights in half precision, with the config and `provenance` in their description."""
        description = {"agent": self.config.name, "config": asdict(self.config), **provenance}
        save_tensors(path, KIND, self.state_dict(), description, half=True)


def read_agent_config(path: Path) -> AgentConfig:
    """Return the config in the weights file at `path`, without building or importing its network."""
    description = read_description(path)
    if description.get("kind") != KIND:
        raise InputError(f"{path} holds {description.get('kind')!r}, expected {KIND!r}")
    return parse_record(AgentConfig, description.get("config"), path)


def _compute_prior_logits(config: AgentConfig, features: Tensor) -> Tensor:
    values = torch.from_numpy(get_best_values(features.numpy(), config.primitive_count))
    return config.prior_exponent * (values * torch.tensor(config.value_discounts)).clamp(min=1e-4).log()


def _add_default_repetition_parameters(
    _model: nn.Module, tensors: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Files of format version 1 store neither of these tensors, and those of version 2 only the first."""
    tensors.setdefault(f"{prefix}repetition_parameters", torch.tensor(repetition.DEFAULT_PARAMETERS))
    tensors.setdefault(f"{prefix}retry_penalty", torch.zeros(()))
