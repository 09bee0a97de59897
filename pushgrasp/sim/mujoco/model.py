"""The robot, the table and a scene as a MuJoCo model.

MuJoCo mixes two geoms' friction as the geometric mean, so each is given its square to get the product.
"""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.gripper import Gripper
from pushgrasp.core.kinematics import Kinematics
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.sim.robot_model import build_robot_links
from pushgrasp.sim.simulator import (
    FINGER_SPEED,
    PAD_FRICTION,
    PAD_TWIST_FRICTION,
    ROLLING_FRICTION,
    SLEEP_SPEED,
    TABLE_FRICTION,
)

TIME_STEP = 1 / 240
FINGER_SATURATION_ERROR = 0.0005
"""The position error at which a finger's servo reaches the gripper's force, in meters."""
SERVO_STIFFNESS = {6: (2e7, 2e7, 1e7, 2e6, 2e6, 2e6), 7: (2e7, 2e7, 1e7, 1e7, 2e6, 2e6, 2e6)}
"""N·m/rad by joint count, sufficient to reach each step's target within the step, as in PyBullet."""
_CONTACT_TIME = 0.008
"""The time constant of a contact, in seconds: two steps."""
_IMPEDANCE = (0.85, 0.9999, 0.0003, 0.5, 2)
"""MuJoCo's contact stiffness is proportional to the mass. This makes any contact rigid within 0.3 mm."""
_TABLE_FRICTION_TIME = 0.03
"""Seconds. MuJoCo's friction lifts a sliding body, which bounces if this time constant is shorter."""
_BOX, _CYLINDER, _SPHERE, _MESH, _PLANE = (
    getattr(mujoco.mjtGeom, f"mjGEOM_{name}") for name in ("BOX", "CYLINDER", "SPHERE", "MESH", "PLANE")
)
_Z_ONTO_X = (np.sqrt(0.5), 0.0, np.sqrt(0.5), 0.0)
_STATIC_GEOM_FRICTION = np.array([1, ROLLING_FRICTION, ROLLING_FRICTION]) * TABLE_FRICTION**2
_HOUSING_FRICTION = 0.5
"""The friction of the gripper's body, equal to PyBullet's default."""
_PAD_FRICTION = (PAD_FRICTION**2, PAD_TWIST_FRICTION**2 / ROLLING_FRICTION, ROLLING_FRICTION)


def build_robot_spec(gripper: Gripper, kinematics: Kinematics) -> mujoco.MjSpec:
    """Return the solver options, the table and the robot: hinges and two slides, each with a servo."""
    spec = mujoco.MjSpec()
    option = spec.option
    option.timestep, option.sleep_tolerance = TIME_STEP, SLEEP_SPEED
    # Only this integrator keeps such stiff servos and contacts stable at this time step.
    option.integrator = mujoco.mjtIntegrator.mjINT_DISCRETE
    option.cone, option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10
    # The tolerance is relative to the arm's inertia: a looser one leaves light objects unsolved.
    option.tolerance = 1e-6
    option.fricmix = mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC
    option.enableflags = mujoco.mjtEnableBit.mjENBL_SLEEP
    # An automatic reset would hide a solver failure.
    option.disableflags = mujoco.mjtDisableBit.mjDSBL_AUTORESET
    spec.compiler.degree, spec.compiler.usethread = False, False
    for contact in (spec.default.geom, spec.default.pair):
        contact.solref, contact.solimp = (_CONTACT_TIME, 1), _IMPEDANCE
    spec.default.pair.solreffriction = (_TABLE_FRICTION_TIME, 1)
    # The gripper (contype 2) collides with all but itself. Objects and the table use explicit pairs.
    spec.worldbody.add_geom(name="table", type=_PLANE, size=(0, 0, 1), contype=0, conaffinity=2)
    links, bodies = build_robot_links(gripper, kinematics), [spec.worldbody]
    flange = kinematics.model.joint_count
    for index, link in enumerate(links[1:], start=1):
        is_finger, frame = link.side != 0, link.dh_frame
        origin = np.eye(4) if is_finger else links[index - 1].dh_frame
        body = bodies[flange if is_finger else -1].add_body(
            pos=origin[:3, 3], quat=_compute_quaternion(origin), mass=link.mass, inertia=[link.inertia] * 3
        )
        body.explicitinertial, body.ipos = True, frame[:3] @ np.append(link.center_of_mass, 1)
        bodies.append(body)
        servo = spec.add_actuator(target=f"joint{index}", trntype=mujoco.mjtTrn.mjTRN_JOINT)
        joint = body.add_joint(name=servo.target)
        if is_finger:
            joint.type, joint.range = mujoco.mjtJoint.mjJNT_SLIDE, (0, gripper.opening / 2)
            joint.axis = link.side * frame[:3, 0].round(12) + 0.0
            # Against this damping the gripper's force gives the fingers their top speed.
            joint.damping[0] = gripper.force / FINGER_SPEED
            joint.solref_limit, joint.solimp_limit[:2] = (TIME_STEP, 1), 0.99
            servo.forcerange = (-gripper.force, gripper.force)
        servo.set_to_position(
            kp=gripper.force / FINGER_SATURATION_ERROR if is_finger else SERVO_STIFFNESS[flange][index - 1]
        )
        for solid in (solid for solid in link.solids if solid.collides):
            body.add_geom(
                type=_BOX,
                size=np.divide(solid.size, 2),
                pos=frame[:3] @ np.append(solid.center, 1),
                quat=_compute_quaternion(frame),
                friction=_PAD_FRICTION if is_finger else (_HOUSING_FRICTION**2, 0, 0),
                condim=4 if is_finger else 3,
                contype=2,
                conaffinity=0,
            )
        if index >= flange:
            site = body.add_site(name=f"touch{index}", size=(1, 1, 1))
            spec.add_sensor(
                type=mujoco.mjtSensor.mjSENS_TOUCH, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=site.name
            )
    left, right = f"joint{flange + 1}", f"joint{flange + 2}"
    coupling = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=left, name2=right, solref=(TIME_STEP, 1))
    coupling.data[:5], coupling.solimp[:2] = (0, 1, 0, 0, 0), 0.99
    return spec


def build_scene_spec(robot: mujoco.MjSpec, scene: Scene) -> mujoco.MjSpec:
    """Return the spec of `robot` in `scene`. Each object has a free joint whose position is its pose."""
    spec = robot.copy()
    for box in scene.fixtures:
        _add_static_geom(
            spec, type=_BOX, pos=np.add(box.max, box.min) / 2, size=np.subtract(box.max, box.min) / 2
        )
    meshes: dict[object, list[str]] = {}
    for body_index, body in enumerate(scene.bodies):
        free_body = spec.worldbody.add_body()
        free_body.add_freejoint()
        if not (geoms := _build_primitive_geoms(body)):
            if (key := (body.shape, tuple(body.scale))) not in meshes:
                meshes[key] = [f"{len(meshes)}-{index}" for index in range(len(body.shape.parts))]
                for name, part in zip(meshes[key], body.shape.parts, strict=True):
                    spec.add_mesh(name=name, uservert=(part * body.scale).ravel().tolist())
            free_body.explicitinertial, free_body.mass = True, body.mass_kg
            free_body.ipos, free_body.fullinertia = body.shape.centroid * body.scale, _compute_inertia(body)
            geoms = [{"type": _MESH, "meshname": name} for name in meshes[key]]
        friction = (body.friction**2, ROLLING_FRICTION * body.friction**2, ROLLING_FRICTION)
        is_round = body.shape.can_roll and body.shape.primitive is not None
        sliding, rolling = body.friction * TABLE_FRICTION, ROLLING_FRICTION * TABLE_FRICTION
        for index, geom in enumerate(geoms):
            name = f"{body_index}-{index}"
            free_body.add_geom(
                **geom, name=name, friction=friction, condim=6 if is_round else 3, conaffinity=3
            )
            spec.add_pair(
                geomname1="table",
                geomname2=name,
                condim=6 if body.shape.can_roll else 3,
                friction=(sliding, sliding, rolling, rolling, rolling),
            )
    return spec


def _add_static_geom(spec: mujoco.MjSpec, **shape: object) -> None:
    spec.worldbody.add_geom(**shape, friction=_STATIC_GEOM_FRICTION, contype=0, conaffinity=3)


def _build_primitive_geoms(body: Body) -> list[dict[str, object]]:
    """Return the single geom that represents `body` exactly, or an empty list."""
    half_size, (x, y, z), mass = body.shape.extent * body.scale / 2, body.scale, body.mass_kg
    if body.shape.primitive == "box":
        return [{"type": _BOX, "size": half_size, "mass": mass}]
    if body.shape.primitive == "cylinder" and y == z:
        return [{"type": _CYLINDER, "size": (half_size[1], half_size[0], 0), "quat": _Z_ONTO_X, "mass": mass}]
    if body.shape.primitive == "sphere" and x == y == z:
        return [{"type": _SPHERE, "size": (half_size.max(), 0, 0), "mass": mass}]
    return []


def _compute_inertia(body: Body) -> np.ndarray:
    """Return (xx, yy, zz, xy, xz, yz) in kg·m² at uniform density, summed over one tetrahedron per face."""
    corners = body.shape.triangles * body.scale
    fractions, sums = np.linalg.det(corners), corners.sum(axis=1, keepdims=True)
    fractions /= fractions.sum()
    points, center = np.concatenate([corners, sums], axis=1), fractions @ sums[:, 0] / 4
    covariance = (points * fractions[:, None, None]).reshape(-1, 3).T @ points.reshape(-1, 3) / 20
    covariance -= np.outer(center, center)
    inertia = body.mass_kg * (np.trace(covariance) * np.eye(3) - covariance)
    return inertia[(0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)]


def _compute_quaternion(frame: np.ndarray) -> np.ndarray:
    return Rotation.from_matrix(frame[:3, :3]).as_quat(scalar_first=True)
