"""Loads pretrained models by name, from the Hugging Face cache or from a directory."""

import queue
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from pushgrasp.core.errors import BackendError


def load_pretrained[Model](
    name: str, timeouts: Mapping[str, float], read_model: Callable[[Path], Model], purpose: str, remedy: str
) -> Model:
    """Return the result of `read_model` for the directory of the model `name`, or raise `BackendError`.

    Args:
        name: A model on the Hugging Face Hub, or a directory that holds one.
        timeouts: The download timeout of each file in seconds. A small file should be first, so that a
            missing network fails quickly.
        read_model: Reads the model from its directory.
        purpose: What needs the model, for the error message.
        remedy: The last sentence of the error message.
    """
    try:
        if Path(name).is_dir():
            return read_model(Path(name))
        return read_model([_fetch_file(name, file, timeout) for file, timeout in timeouts.items()][-1])
    except Exception as error:  # The hub, its HTTP client and safetensors share no base class.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise BackendError(
            f"{purpose} needs the model {name}, which cannot be loaded: {cause.rstrip('.')}. {remedy}"
        ) from error


def _fetch_file(name: str, file: str, timeout: float) -> Path:
    """Return the cache directory that holds `file` of the model `name`, downloading the file if necessary."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(name, file), str):
        return Path(cached).parent
    print(f"First use: downloading {file} of {name}", file=sys.stderr)
    results: queue.Queue[str | Exception] = queue.Queue()

    def download_file() -> None:
        try:
            results.put(hf_hub_download(name, file))
        except Exception as error:
            results.put(error)

    # The hub's timeouts apply to single requests, and it retries them.
    threading.Thread(target=download_file, daemon=True).start()
    try:
        result = results.get(timeout=timeout)
    except queue.Empty:
        raise TimeoutError(f"{file} was not downloaded within {timeout} s") from None
    if isinstance(result, Exception):
        raise result
    return Path(result).parent
