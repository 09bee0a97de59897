"""The disk cache of arrays."""

import numpy as np

from pushgrasp.storage.cached_arrays import load_or_compute_arrays
from pushgrasp.storage.caches import get_cache_directory


def test_cache_computes_once_and_recovers_from_corruption():
    calls = []

    def compute_arrays():
        calls.append(1)
        return {"values": np.arange(3)}

    for is_corrupted, expected_call_count in ((False, 1), (False, 1), (True, 2), (False, 2)):
        if is_corrupted:
            (path,) = (get_cache_directory() / "test-1").iterdir()
            path.write_bytes(path.read_bytes()[:100])
        assert load_or_compute_arrays("test-1", [b"input"], compute_arrays)["values"].tolist() == [0, 1, 2]
        assert len(calls) == expected_call_count
