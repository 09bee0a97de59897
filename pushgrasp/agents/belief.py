"""The network that predicts where objects are hidden, and its weights file."""

import functools
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pushgrasp.networks.rgsa import NetworkConfig, RgsaNet
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.weights import load_module_state, load_tensors, save_tensors

KIND = "search"
NETWORK = NetworkConfig(16, (24, 32, 48), blocks="plain")
"""Split attention pools over the whole input, which would tie the network to one workspace size."""
INPUT_CHANNEL_COUNT = 9
"""The length of `search.EVIDENCE_CHANNELS`."""
_INPUT_SCALE, _LOG_DENSITY_OFFSET = 50.0, -8.0


class BeliefNet(nn.Module):
    """Maps (B, h, w, C) uint8 evidence to the (B, h, w) log-density of the centers of hidden objects."""

    def __init__(self, config: NetworkConfig = NETWORK) -> None:
        super().__init__()
        self.network = RgsaNet(config, INPUT_CHANNEL_COUNT, 1)

    def forward(self, evidence: Tensor) -> Tensor:
        _, row_count, column_count, _ = evidence.shape
        stride = 2 ** (len(self.network.stages) + 1)
        padding = (0, -column_count % stride, 0, -row_count % stride)
        inputs = functional.pad(evidence.permute(0, 3, 1, 2) / _INPUT_SCALE, padding)
        return self.network(inputs)[:, 0, :row_count, :column_count].float() + _LOG_DENSITY_OFFSET

    @torch.inference_mode()
    def predict_density(self, evidence: np.ndarray) -> np.ndarray:
        """Return the (h, w) density for one (h, w, C) `evidence`."""
        return self(torch.from_numpy(evidence)[None])[0].clamp(-30, 5).exp().numpy()

    @staticmethod
    def load(path: Path) -> BeliefNet:
        """Load the network for inference on the CPU. The result is cached until the file changes."""
        return _load_cached(path, path.stat().st_mtime_ns if path.exists() else 0)

    def save(self, path: Path, provenance: dict[str, Any]) -> None:
        """Write the weights in half precision, with `provenance` in their description."""
        description = {"agent": KIND, "config": asdict(self.network.config), **provenance}
        save_tensors(path, KIND, self.state_dict(), description, half=True)


@functools.lru_cache(maxsize=4)
def _load_cached(path: Path, _modification_time: int) -> BeliefNet:
    tensors, description = load_tensors(path, KIND)
    belief = BeliefNet(parse_record(NetworkConfig, description.get("config"), path))
    load_module_state(belief, tensors, path)
    belief.network = belief.network.copy_for_inference()
    return belief
