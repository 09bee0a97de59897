import itertools

import numpy as np

from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.lookahead import LookaheadConfig, compute_lookahead_offsets
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.action import GRASP, PUSH
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.shapes import BLOCKS
from pushgrasp.scenes.suites import Limits


def test_lookahead_turns_random_scores_into_a_push_that_frees_the_target(exact_task):
    offsets = [(0, 0), (1, 0), (-1, 0), *itertools.product((-0.5, 0.5), (-1, 1))]
    poses = (np.array([0.5 + 0.051 * x, 0.051 * y, 0.025, 0, 0, 0, 1]) for x, y in offsets)
    scene = Scene("bricks", tuple(Body(BLOCKS["cube"], pose) for pose in poses), target=0)
    config, space = LookaheadConfig(batch_size=50, max_candidates=250), ActionSpace(exact_task.cell.gripper)
    success_counts = {False: 0, True: 0}
    for seed, uses_lookahead in itertools.product(range(8), success_counts):
        rng = np.random.default_rng(seed)
        grid = space.grid(exact_task.reset(scene, Limits(5), rng))
        logits = rng.uniform(-2, 0, len(grid.actions))
        candidates = ScoredCandidates.create(grid, grid.actions, logits, grid.pixel_indices)
        logits += uses_lookahead * compute_lookahead_offsets(candidates, logits, config)
        exact_task.execute(candidates.actions[candidates.find_best(PUSH, logits)])
        success_counts[uses_lookahead] += space.grid(exact_task.observe()).has_candidates(GRASP)
    assert success_counts[False] < success_counts[True] >= 6
