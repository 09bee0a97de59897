"""Device selection and mixed precision."""

import functools

import torch

from pushgrasp.core.errors import InputError, create_choice_error

DEVICES = ("auto", "cpu", "cuda")


def find_device(name: str) -> torch.device:
    """Return the device for `name`, one of `DEVICES`. "auto" selects CUDA if it is available."""
    if name not in DEVICES:
        raise create_choice_error("device", name, DEVICES)
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("device is 'cuda', but PyTorch finds no CUDA GPU; use 'cpu' or 'auto'")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def create_autocast(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast, enabled only with hardware support: emulation is slower than float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device.type))


@functools.cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
