"""Simulation of objects that are poured into a pile.

The simulation runs in short intervals, each of which starts with all objects at zero velocity. That damping
models slow pouring and a slowly removed frame: no object is fast enough to tunnel into a thin wall, and
round objects do not roll far from the pile.
"""

from dataclasses import replace

import numpy as np

from pushgrasp.scenes.contacts import PileSurface
from pushgrasp.scenes.scene import Pour, Scene
from pushgrasp.sim.simulator import Simulator

RELEASE_INTERVAL = 0.1
"""Seconds between two releases. An object that falls for this long reaches 1 m/s."""
MAX_EXTRA_HEIGHT = 0.03
"""Meters by which the objects of one release may raise each other above the pile."""
FRAME_INTERVALS = (0.1, 0.1, 0.2)
"""The durations in seconds of the intervals from the last release until the frame is removed."""
SETTLING_INTERVALS = (0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.4, 0.4, 0.5, 0.5)
"""The same for the pile without a frame. They end early once it is at rest."""
REST_SPEED = 0.005
"""A pile is at rest once no object has reached this speed, in m/s, for `_REST_CHECK_COUNT` checks."""
_CHECK_PERIOD, _REST_CHECK_COUNT = 1 / 30, 3


def pour_objects(simulator: Simulator, scene: Scene, pour: Pour) -> np.ndarray:
    """Pour the objects of `scene`, remove the frame, and return their poses at rest, shape (N, 7)."""
    simulator.load(replace(scene, fixtures=scene.fixtures + pour.frame))
    _release_objects(simulator, scene, pour)
    if pour.frame:
        _simulate_until_rest(simulator, FRAME_INTERVALS)
        simulator.load(scene.with_poses(simulator.poses()))
    _simulate_until_rest(simulator, SETTLING_INTERVALS)
    return simulator.poses()


def _release_objects(simulator: Simulator, scene: Scene, pour: Pour) -> None:
    """Release the objects in order, several in each interval, each from just above the pile."""
    poses, released_count = np.full((len(scene.bodies), 7), np.nan), 0
    while released_count < len(poses):
        pile = scene.with_poses(poses).bodies[:released_count]
        surface_before, surface = PileSurface(pour.floor, pile), PileSurface(pour.floor, pile)
        for body in scene.bodies[released_count:]:
            pose = surface.add_body(body).pose
            if pose[2] > surface_before.lower_body(body).pose[2] + MAX_EXTRA_HEIGHT:
                break
            poses[released_count] = pose
            released_count += 1
        simulator.set_poses(poses)
        _advance_time(simulator, RELEASE_INTERVAL)
        poses = simulator.poses()


def _simulate_until_rest(simulator: Simulator, intervals: tuple[float, ...]) -> None:
    """Simulate each of `intervals` from zero velocity, until the objects are at rest."""
    for duration in intervals:
        simulator.set_poses(simulator.poses())
        rest_count = 0
        for _ in range(round(duration / _CHECK_PERIOD)):
            _advance_time(simulator, _CHECK_PERIOD)
            rest_count = rest_count + 1 if simulator.fastest_object() < REST_SPEED else 0
            if rest_count == _REST_CHECK_COUNT:
                return


def _advance_time(simulator: Simulator, duration: float) -> None:
    """Simulate `duration` seconds with the arm holding its position."""
    joints = np.array(simulator.arm_state()[:-1])
    for _ in range(max(round(duration / simulator.time_step), 1)):
        simulator.step(joints)
