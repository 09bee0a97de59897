"""SigLIP 2 (Tschannen et al., 2025) through transformers: embeds texts and masked objects in one space."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.pretrained import load_pretrained

MODEL = "google/siglip2-base-patch16-224"
MODEL_VARIABLE = "PUSHGRASP_SIGLIP"
"""The environment variable that names another fixed-resolution SigLIP 2 model, or its directory."""
DOWNLOAD_TIMEOUTS = {"config.json": 30, "tokenizer.json": 300, "model.safetensors": 3600}
RESOLUTION_RATIO = 10 / 14
"""The side of a crop relative to the model's input. This halves the cost; accuracy falls steeply below it."""
CROP_MARGIN = 1.1
"""The side of a crop relative to the longer side of the mask's bounding box."""
CONTEXT_OPACITY = 0.15
"""The opacity of the pixels outside the mask, on white. They show where the object is occluded."""
BATCH_SIZE = 8


class Siglip:
    """The model in `directory`. Embeddings are float32 vectors of unit length."""

    def __init__(self, directory: Path) -> None:
        import torch
        from tokenizers import Tokenizer
        from transformers import SiglipModel
        from transformers.utils import logging

        logging.disable_progress_bar()
        verbosity = logging.get_verbosity()
        # The published configuration causes warnings about token ids that the model does not use.
        logging.set_verbosity_error()
        try:
            with torch.random.fork_rng(devices=[]):
                self._model = SiglipModel.from_pretrained(
                    directory, use_safetensors=True, local_files_only=True, dtype=torch.float32
                )
        finally:
            logging.set_verbosity(verbosity)
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self.embed_text = functools.lru_cache(maxsize=256)(self._embed_text)

    def compute_logits(self, object_embedding: np.ndarray, text_embeddings: np.ndarray) -> np.ndarray:
        """Return the (N,) logits that each of N texts is the object's caption."""
        scale, bias = self._model.logit_scale.exp().item(), self._model.logit_bias.item()
        return scale * (text_embeddings @ object_embedding) + bias

    def _embed_text(self, text: str) -> np.ndarray:
        """Return the (D,) embedding of the lowercase `text`."""
        import torch

        # The tokenizer pads to the model's fixed length.
        token_ids = self._tokenizer.encode(text).ids
        if len(token_ids) > (max_length := self._model.text_model.config.max_position_embeddings):
            raise InputError(f"text must have at most {max_length} tokens, got {len(token_ids)}: shorten it")
        with torch.inference_mode():
            embeddings = self._model.text_model(torch.tensor([token_ids])).pooler_output
            return torch.nn.functional.normalize(embeddings)[0].numpy()

    def embed_objects(self, color: np.ndarray, masks: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (N, D) embeddings of N > 0 (H, W) bool `masks` in the (H, W, 3) uint8 RGB `color`."""
        import torch

        vision = self._model.vision_model
        patch_size = vision.config.patch_size
        native_side = vision.config.image_size // patch_size
        side = round(RESOLUTION_RATIO * native_side)
        crops = np.stack([crop_object(color, mask, side * patch_size) for mask in masks])
        with torch.inference_mode():
            # Subsampling keeps the positions on the border, which interpolation would alter.
            indices = torch.linspace(0, native_side - 1, side).round().long()
            positions = vision.embeddings.position_embedding(
                (indices[:, None] * native_side + indices).ravel()
            )
            embeddings = []
            for pixels in torch.from_numpy(crops / 127.5 - 1).permute(0, 3, 1, 2).split(BATCH_SIZE):
                tokens = vision.embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2) + positions
                features = vision.encoder(inputs_embeds=tokens.contiguous()).last_hidden_state
                embeddings.append(vision.head(vision.post_layernorm(features)))
            return torch.nn.functional.normalize(torch.cat(embeddings)).numpy()


def crop_object(color: np.ndarray, mask: np.ndarray, size: int) -> np.ndarray:
    """Return the (size, size, 3) float32 crop of `color` around `mask`, faded to white outside the mask."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    side = round(CROP_MARGIN * max(width, height))
    offset = np.array([[1, 0, (side - width) // 2 - left], [0, 1, (side - height) // 2 - top]], float)
    square = cv2.warpAffine(color, offset, (side, side), borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
    opacity = np.where(cv2.warpAffine(mask.view(np.uint8), offset, (side, side)), 1, CONTEXT_OPACITY)
    faded = 255 + (square - 255) * opacity[..., None].astype(np.float32)
    interpolation = cv2.INTER_AREA if side > size else cv2.INTER_CUBIC
    return cv2.resize(faded, (size, size), interpolation=interpolation).clip(0, 255)


def load_siglip() -> Siglip:
    """Load the model from the Hugging Face cache; the first call downloads it or raises `BackendError`."""
    return _load_model(os.environ.get(MODEL_VARIABLE) or MODEL)


@functools.lru_cache(maxsize=1)
def _load_model(name: str) -> Siglip:
    remedy = f"Allow its download, or set {MODEL_VARIABLE} to a directory that holds the model"
    return load_pretrained(name, DOWNLOAD_TIMEOUTS, Siglip, "a target in words", remedy)
