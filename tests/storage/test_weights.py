"""Reading weights files."""

import pytest
import safetensors.torch
import torch

from pushgrasp import InputError, load_policy
from pushgrasp.storage.weights import SHIPPED_WEIGHTS_DIRECTORY, WEIGHTS_FILE, save_tensors

TENSORS = {"a": torch.ones(1)}
FILE_WRITERS = {
    "truncated": lambda path: path.write_bytes(
        (SHIPPED_WEIGHTS_DIRECTORY / "dqac.safetensors").read_bytes()[:-100]
    ),
    "not a safetensors": lambda path: torch.save({"a": 1}, path),
    "not written by pushgrasp": lambda path: safetensors.torch.save_file(TENSORS, path),
    "upgrade": lambda path: safetensors.torch.save_file(TENSORS, path, {"pushgrasp": '{"version": 99}'}),
    "does not fit": lambda path: save_tensors(path, "affordance", {}, {"config": {}}),
    "expected 'affordance'": lambda path: save_tensors(path, "segnet", TENSORS, {}),
}


@pytest.mark.parametrize("message", FILE_WRITERS)
def test_truncated_foreign_and_newer_weights_are_refused(tmp_path, message):
    FILE_WRITERS[message](tmp_path / WEIGHTS_FILE)
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path)
