"""A disk cache of arrays that are slow to compute, keyed by a digest of their inputs."""

import contextlib
import hashlib
import io
import zipfile
from collections.abc import Callable, Iterable

import numpy as np

from pushgrasp.storage.atomic import write_atomically
from pushgrasp.storage.caches import get_cache_directory

_PREFIX_LENGTH = 4
"""The digest prefix that names a file. Colliding entries replace each other, so at most 65,536 exist."""

Arrays = dict[str, np.ndarray]


def load_or_compute_arrays(kind: str, inputs: Iterable[bytes], compute: Callable[[], Arrays]) -> Arrays:
    """Return the result of `compute`, from the cache if it was stored for the same `inputs`.

    `kind` names the subdirectory, and includes a version to increment when `compute` changes. A corrupt
    entry or a read-only cache only causes recomputation.
    """
    digest = hashlib.sha256(b"".join(hashlib.sha256(chunk).digest() for chunk in inputs)).hexdigest()
    path = get_cache_directory() / kind / f"{digest[:_PREFIX_LENGTH]}.npz"
    read_errors = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
    with (
        contextlib.suppress(*read_errors),
        path.open("rb") as file,
        np.load(file, allow_pickle=False) as stored,
    ):
        if stored["digest"] == digest:
            return {name: stored[name] for name in stored.files if name != "digest"}
    arrays, content = compute(), io.BytesIO()
    np.savez(content, allow_pickle=False, digest=digest, **arrays)
    with contextlib.suppress(OSError):
        write_atomically(path, content.getvalue())
    return arrays
