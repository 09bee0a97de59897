from dataclasses import replace

import numpy as np
from rendered_frames import OVERHEAD, create_box, render_bodies

from pushgrasp.perception.tabletop import observe


def test_reflection_does_not_spread_over_the_missing_depth_around_it():
    frame = render_bodies(create_box(size=(0.08, 0.08, 0.03)), camera=OVERHEAD)
    depth = frame.depth.copy()
    depth[215:265, 295:345] = np.nan
    depth[238:242, 318:322] = frame.depth[240, 320] - 0.025
    observation = observe(replace(frame, depth=depth), frame.objects == 0).view
    assert np.mean(observation.height[observation.target] > 0.04) < 0.02
