"""Segment Anything 2.1 (Ravi et al., 2024) through transformers: an image is encoded once, then prompted."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.perception.pretrained import load_pretrained

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import Sam2Model

MODEL = "facebook/sam2.1-hiera-tiny"
MODEL_VARIABLE = "PUSHGRASP_SAM"
"""The environment variable that names another SAM 2 model, or a directory that holds one."""
DOWNLOAD_TIMEOUTS = {"config.json": 30, "model.safetensors": 900}
_CANVAS_TOKENS = 80
"""The side, in tokens, of the virtual square on which the positional encoding centers the image. If the image
filled the square, objects would appear large, and the model would segment their parts."""
_MEAN, _STD = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)

Window = tuple[slice, slice]
FULL_WINDOW: Window = (slice(0, None), slice(0, None))


class Proposals(NamedTuple):
    """The alternative masks for one prompt, such as a print on a box, its face and the whole box."""

    logits: np.ndarray
    """(N, rows / 4, columns / 4) at the encoder's size; above 0 on the object."""
    quality: np.ndarray
    """(N,) the predicted IoU of each mask."""


class EncodedImage:
    """An (H, W, 3) uint8 RGB image with its embedding.

    Only `window` is encoded, resized to `size` (rows, columns), which are multiples of 32.
    """

    def __init__(self, color: np.ndarray, size: tuple[int, int], window: Window = FULL_WINDOW) -> None:
        import torch

        self._model, self._shape, self._window = load_sam(), color.shape[:2], window
        color = color[window]
        self._origin, self._extent = (window[1].start, window[0].start), (color.shape[1], color.shape[0])
        is_downsampling = color.shape[0] > size[0] and color.shape[1] > size[1]
        image = cv2.resize(
            color, size[::-1], interpolation=cv2.INTER_AREA if is_downsampling else cv2.INTER_CUBIC
        )
        pixels = torch.from_numpy((image - _MEAN) / _STD).permute(2, 0, 1)[None]
        decoder = self._model.mask_decoder
        with torch.inference_mode():
            # The model's own `forward` supports only one input size.
            fine, medium, coarse = self._model.vision_encoder(pixels).fpn_hidden_states
            self._high_resolution_features = [decoder.conv_s0(fine), decoder.conv_s1(medium)]
            self._embedding = coarse + self._model.no_memory_embedding.view(1, -1, 1, 1)
            y, x = ((torch.arange(length) + 0.5) / length for length in coarse.shape[2:])
            positions = self._map_to_canvas(torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).numpy())
            self._positional_embedding = self._model.shared_image_embedding(positions).permute(2, 0, 1)[None]

    def _map_to_canvas(self, fractions: np.ndarray) -> Tensor:
        """Convert (..., 2) fractions of the image's width and height to fractions of the canvas."""
        import torch

        extent = np.array(self._embedding.shape[:1:-1]) / _CANVAS_TOKENS
        return torch.tensor((fractions - 0.5) * extent + 0.5, dtype=torch.float32)

    def propose_masks(self, points: ArrayLike = (), box: ArrayLike = ()) -> Proposals:
        """Return masks of the object that contains the (N, 2) `points` (u, v) and fills `box`."""
        import torch

        encoder = self._model.prompt_encoder
        corners, points = np.reshape(box, (-1, 2)), np.reshape(points, (-1, 2))
        # SAM takes a box as two points with dedicated labels.
        labels = torch.tensor([2, 3][: len(corners)] + [1] * len(points))
        prompt = self._map_to_canvas((np.concatenate([corners, points]) + 0.5 - self._origin) / self._extent)
        with torch.inference_mode():
            pixels = prompt * torch.tensor(encoder.input_image_size) - 0.5
            sparse, _ = encoder(pixels[None, None], labels[None, None], None, None)
            logits, quality, *_ = self._model.mask_decoder(
                image_embeddings=self._embedding,
                image_positional_embeddings=self._positional_embedding,
                sparse_prompt_embeddings=sparse,
                dense_prompt_embeddings=encoder.no_mask_embed.weight.view(1, -1, 1, 1),
                multimask_output=True,
                high_resolution_features=self._high_resolution_features,
            )
        return Proposals(logits[0, 0].numpy(), quality[0, 0].numpy())

    def decode_mask(self, logits: np.ndarray) -> np.ndarray:
        """Return the (H, W) bool mask of the `logits` of one proposal."""
        mask = np.zeros(self._shape, bool)
        mask[self._window] = cv2.resize(logits, self._extent, interpolation=cv2.INTER_LINEAR) > 0
        return mask


def load_sam() -> Sam2Model:
    """Load the model from the Hugging Face cache; the first call downloads it or raises `BackendError`."""
    return _load_model(os.environ.get(MODEL_VARIABLE) or MODEL)


@functools.lru_cache(maxsize=1)
def _load_model(name: str) -> Sam2Model:
    remedy = f"Allow its download, set {MODEL_VARIABLE} to a directory that holds the model, or give a mask"
    return load_pretrained(name, DOWNLOAD_TIMEOUTS, _read_model, "a click, a box or a text", remedy)


def _read_model(directory: Path) -> Sam2Model:
    import torch
    from transformers import Sam2Config, Sam2Model
    from transformers.utils import logging

    logging.disable_progress_bar()
    # Parsing the video model's configuration as an image model's avoids a warning.
    config = Sam2Config.from_json_file(directory / "config.json")
    with torch.random.fork_rng(devices=[]):
        return Sam2Model.from_pretrained(
            directory, config=config, use_safetensors=True, local_files_only=True
        )
