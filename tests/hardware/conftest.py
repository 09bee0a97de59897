import contextlib

import pytest
from robot_standin import StandIn


@pytest.fixture(scope="session")
def standin():
    with contextlib.closing(StandIn()) as standin:
        yield standin


@pytest.fixture
def start_robot(standin, tmp_path):
    """A function that takes the options of `StandIn.running`, and returns the path of the cell file."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(standin.serve_cell(tmp_path, **options))
