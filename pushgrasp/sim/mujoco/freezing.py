"""A faster approximation of the MuJoCo back end, for training in piles: undisturbed objects are static.

MuJoCo wakes a whole pile when one of its objects is touched. Here each object has a static twin, which
replaces it while it rests, until the gripper touches it or another object carries or shoves it.
"""

import mujoco
import numba
import numpy as np

from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.mujoco.simulator import MujocoSimulator

FREEZE_SPEED = 0.008
"""The speed below which `rest` freezes an object, in m/s."""
RELEASE_FORCE = 3.0
"""The horizontal contact force that releases a frozen object, in newtons."""
MIN_SUPPORT_NORMAL = 0.5
"""A contact carries an object if its normal, directed into the object, has at least this z component."""
_MIN_SIDE_NORMAL = -0.7
"""A contact whose normal has a lower z component presses the object down, which never releases it."""
_COLLISION_TOLERANCE = 1e-4
_GRIPPER_CONTYPE = 2
_STORAGE_POSITION, _TWIN_STORAGE_OFFSET = (-3.0, 0.0, 5.0), (0.0, 0.0, 2.0)
_ABOUT_TO_SLEEP, _FULLY_AWAKE = -1, -1 - mujoco.mjMINAWAKE
_TWIN_GEOM_ATTRIBUTES = ("type", "size", "quat", "meshname", "friction", "condim")


class FreezingSimulator(MujocoSimulator):
    """Implements `Simulator`. No object is frozen until `rest` is called, so pouring is unaffected."""

    def load(self, scene: Scene) -> None:
        self._is_frozen = np.zeros(len(scene.bodies), bool)
        self._storage_positions = np.outer(np.arange(len(scene.bodies)), (0, 1, 0)) + _STORAGE_POSITION
        super().load(scene)
        self._twin_indices = self.model.body_mocapid[self.model.geom_bodyid]
        self._is_gripper = self.model.geom_contype == _GRIPPER_CONTYPE

    def _build_spec(self, scene: Scene) -> mujoco.MjSpec:
        spec = super()._build_spec(scene)
        spec.option.ccd_tolerance = _COLLISION_TOLERANCE
        bodies = spec.worldbody.bodies
        objects = bodies[len(bodies) - len(scene.bodies) :]
        for body, position in zip(objects, self._storage_positions, strict=True):
            twin = spec.worldbody.add_body(mocap=True, pos=position + _TWIN_STORAGE_OFFSET)
            for geom in body.geoms:
                attributes = {name: getattr(geom, name) for name in _TWIN_GEOM_ATTRIBUTES}
                twin.add_geom(**attributes, contype=0, conaffinity=3)
        return spec

    def poses(self) -> np.ndarray:
        poses, frozen = super().poses(), self._is_frozen
        poses[frozen, :3] = self.data.mocap_pos[frozen]
        poses[frozen, 3:] = self.data.mocap_quat[frozen][:, (1, 2, 3, 0)]
        return poses

    def set_poses(self, poses: np.ndarray) -> None:
        """A frozen object whose pose is unchanged stays frozen."""
        is_unchanged = self._is_frozen.copy()
        if is_unchanged.any():
            is_unchanged &= (poses == self.poses()).all(axis=1)
        self._release_objects(self._is_frozen.copy())
        super().set_poses(poses)
        self._freeze_objects(is_unchanged)

    def rest(self) -> None:
        is_slow = (self._compute_speeds() < FREEZE_SPEED) & ~self._is_frozen
        is_slow[self._removed] = False
        self._freeze_objects(is_slow)

    def step(self, joints: np.ndarray) -> None:
        data = self.data
        while self._is_frozen.any():
            positions, velocities = data.qpos.copy(), data.qvel.copy()
            super().step(joints)
            if not data.ncon:
                return
            contacts, is_disturbed = data.contact, np.zeros(len(self._is_frozen), bool)
            arrays = (contacts.geom, contacts.frame, contacts.efc_address, data.efc_force)
            if not _mark_disturbed_twins(*arrays, self._twin_indices, self._is_gripper, is_disturbed):
                return
            # The step is repeated, because a static twin resists with more force than its object would.
            data.qpos[:], data.qvel[:] = positions, velocities
            self._release_objects(is_disturbed)
        super().step(joints)

    def _freeze_objects(self, mask: np.ndarray) -> None:
        if mask.any():
            data = self.data
            data.mocap_pos[mask], data.mocap_quat[mask] = self._poses[mask, :3], self._poses[mask, 3:]
            self._poses[mask, :3], self._velocities[mask] = self._storage_positions[mask], 0
            self._is_frozen |= mask
            # This wakes the moved objects now, so that they can fall asleep in the next step.
            mujoco.mj_kinematics(self.model, data)
            self._sleep_state[(self._sleep_state < 0) & self._is_frozen] = _ABOUT_TO_SLEEP

    def _release_objects(self, mask: np.ndarray) -> None:
        data = self.data
        self._poses[mask] = np.hstack([data.mocap_pos[mask], data.mocap_quat[mask]])
        self._velocities[mask] = 0
        data.mocap_pos[mask] = self._storage_positions[mask] + _TWIN_STORAGE_OFFSET
        self._is_frozen &= ~mask
        self._sleep_state[mask & (self._sleep_state < 0)] = _FULLY_AWAKE


@numba.njit("b1(i4[:, :], f8[:, :], i4[:], f8[:], i4[:], b1[:], b1[:])", cache=True)
def _mark_disturbed_twins(
    geoms: np.ndarray,
    frames: np.ndarray,
    addresses: np.ndarray,
    forces: np.ndarray,
    twin_indices: np.ndarray,
    is_gripper: np.ndarray,
    is_disturbed: np.ndarray,
) -> bool:
    """Set `is_disturbed` for each twin that a contact releases, and return whether there is one."""
    for contact in range(len(geoms)):
        for side in range(2):
            twin_index = twin_indices[geoms[contact, side]]
            if twin_index < 0:
                continue
            normal_z = frames[contact, 2] * (2 * side - 1)
            force = forces[addresses[contact]] if addresses[contact] >= 0 else 0.0
            is_shoved = normal_z > _MIN_SIDE_NORMAL and force * np.sqrt(1 - normal_z**2) > RELEASE_FORCE
            if is_gripper[geoms[contact, 1 - side]] or normal_z > MIN_SUPPORT_NORMAL or is_shoved:
                is_disturbed[twin_index] = True
    return bool(is_disturbed.any())
