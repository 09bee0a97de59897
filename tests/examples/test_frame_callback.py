import runpy
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[2] / "examples" / "frame_callback.py"


def test_node_repeats_its_answer_and_records_only_the_executed_action():
    example, offered, responses = runpy.run_path(str(EXAMPLE)), [], [False] * 15 + [False, True]

    def execute_action(action):
        offered.append(action)
        return responses.pop(0)

    node = example["PickNode"](example["CAMERA"], execute_action)
    first, second = example["render_messages"](2)
    assert [node.handle_frame(*message) for message in (first, second, first)] == [None] * 3
    assert offered[:5] == offered[10:] != offered[5:10]
    assert node.handle_frame(*first[:2], np.zeros_like(first[2])) is None
    assert node.policy.history.records == ()
    assert node.handle_frame(*first).action == offered[1]
    (record,) = node.policy.history.records
    np.testing.assert_allclose(record.action.pose, offered[1].pose, atol=0.002)
