"""`fill_order`."""

import numpy as np
import pytest

from pushgrasp import fill_order
from pushgrasp.core.errors import InputError


def test_order_continues_after_an_item_that_is_not_found(tmp_path):
    scene = tmp_path / "scene.txt"
    scene.write_text("pushgrasp-scene 2\ncube 0.45 -0.1 0.025 0 0 0 target color=red\n")

    def find_nothing(frames):
        return [np.zeros(frame.depth.shape, bool) for frame in frames]

    items = [(find_nothing, (0.5, -0.4)), ("red", (0.3, -0.4))]
    result = fill_order(items, masks="truth", max_actions=2, scenes=scene, cell="table", agent="scripted")
    assert [item.outcome for item in result.items] == ["not found", "placed"]
    assert not result.is_filled
    assert result.object_positions[0][1][:2] == pytest.approx((0.3, -0.4), abs=0.015)


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        ([], {}, "got 0 × 10"),
        ([("mug", (0.3, 0.4))] * 21, {}, "got 21 × 10"),
        (["mug"], {}, "must be a pair"),
        ([("mug", (0.3, 0.4, 0.0))], {}, "must be a pair"),
        ([("mug", (0.3, 0.4))], {"masks": "exact"}, "segnet"),
        ([("mug", (0.3, 0.4))], {"spec": "always pushes < 1"}, "takes no --spec"),
    ],
)
def test_invalid_order_is_refused(items, options, message):
    with pytest.raises(InputError, match=message):
        fill_order(items, **options)
