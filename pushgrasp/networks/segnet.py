"""SegNet (Badrinarayanan, Kendall and Cipolla, 2017) as a segmentation-models-pytorch model."""

import torch
from segmentation_models_pytorch.base import SegmentationModel

from pushgrasp.networks.segnet_layers import SegNetConfig, SegNetLayers


class SegNet(SegNetLayers, SegmentationModel):
    """Maps (B, 3, H, W) RGB in [0, 1] to (B, classes + 1, H, W) logits, with the background first."""

    def __init__(self, config: SegNetConfig) -> None:
        super().__init__(config)
        self.classification_head = None
        SegmentationModel.initialize(self)
        with torch.no_grad():
            # A class is absent from most patches.
            self.segmentation_head.presence.get_parameter("bias").fill_(-3.0)
            # Most first-layer filters start invariant to brightness, whose variance exceeds that of hue.
            filters = next(self.encoder.parameters())[4:]
            filters += filters.mean((2, 3), keepdim=True) * 8
            filters -= filters.mean(1, keepdim=True)
