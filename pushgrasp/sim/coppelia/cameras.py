"""Pinhole cameras as CoppeliaSim's vision sensors."""

import numpy as np

from pushgrasp.core.camera import Camera, Frame
from pushgrasp.core.errors import BackendError
from pushgrasp.sim.coppelia.connection import RemoteSim
from pushgrasp.sim.coppelia.objects import convert_matrix_to_pose
from pushgrasp.sim.rendering import DEFAULT_LOOK

NEAR, FAR = 0.05, 5.0
"""The clipping distances, in meters."""
_EXPLICIT, _PERSPECTIVE, _NO_FRUSTUM, _NO_FOG, _CUSTOM_BACKGROUND = 1, 2, 4, 64, 128
_IN_METERS = 1
_RENDER_COLORS, _RENDER_HANDLES = 0, 2
_OPTICAL_FROM_SENSOR = np.diag([-1.0, -1.0, 1.0, 1.0])
"""A sensor looks along its z, with y up and x to the left."""


class VisionSensors:
    """Two sensors for each lens in use: one renders color and depth, and the other object handles."""

    def __init__(self, sim: RemoteSim) -> None:
        self._sim = sim
        self._sensors: dict[tuple[float, int, int], list[int]] = {}

    def capture(self, camera: Camera, objects: dict[int, int]) -> Frame:
        """Render `camera`. `objects` maps each handle to its index in the scene."""
        sim, (lens, pixels) = self._sim, _compute_covering_lens(camera)
        _, rows, columns = lens
        if lens not in self._sensors:
            self._sensors[lens] = [
                self._create_sensor(*lens, mode) for mode in (_RENDER_COLORS, _RENDER_HANDLES)
            ]
        images = []
        for sensor in self._sensors[lens]:
            sim.setObjectPose(
                sensor,
                convert_matrix_to_pose(camera.world_from_camera @ _OPTICAL_FROM_SENSOR),
                sim.handle_world,
            )
            sim.handleVisionSensor(sensor)
            images.append(
                np.frombuffer(sim.getVisionSensorImg(sensor)[0], np.uint8).reshape(rows, columns, 3)[::-1][
                    pixels
                ]
            )
        raw, _ = sim.getVisionSensorDepth(self._sensors[lens][0], _IN_METERS)
        depth = np.frombuffer(raw, "<f4").reshape(rows, columns)[::-1][pixels]
        depth[~((depth > 1.001 * NEAR) & (depth < 0.999 * FAR))] = np.nan
        if np.isnan(depth).all():
            raise BackendError(
                "CoppeliaSim's vision sensors see nothing: start it with a display, and not with -H"
            )
        handles = images[1].astype(np.int32) @ np.array([1, 2**8, 2**16], np.int32)
        indices = np.full(max(objects, default=0) + 2, -1, np.int16)
        indices[list(objects)] = list(objects.values())
        return Frame(camera, images[0], depth, indices.take(handles, mode="clip"))

    def _create_sensor(self, focal: float, rows: int, columns: int, mode: int) -> int:
        view_angle = float(2 * np.arctan(max(rows, columns) / 2 / focal))
        sensor = self._sim.createVisionSensor(
            _EXPLICIT | _PERSPECTIVE | _NO_FRUSTUM | _NO_FOG | _CUSTOM_BACKGROUND,
            [columns, rows, 0, 0],
            [
                NEAR,
                FAR,
                view_angle,
                0.02,
                0.0,
                0.0,
                *(value / 255 for value in DEFAULT_LOOK.background),
                0.0,
                0.0,
            ],
        )
        self._sim.setIntProperty(sensor, "renderMode", mode)
        return int(sensor)


def _compute_covering_lens(camera: Camera) -> tuple[tuple[float, int, int], tuple[np.ndarray, np.ndarray]]:
    """A sensor has square pixels and a central principal point, so `camera` is sampled from a wider one.

    Returns that sensor's (focal length, rows, columns), and its row and column at each pixel of `camera`.
    """
    focal, (rows, columns) = float(camera.intrinsics.diagonal()[:2].max()), np.indices(camera.shape)
    rays = np.stack([columns, rows, np.ones_like(rows)], axis=-1) @ np.linalg.inv(camera.intrinsics).T
    offsets = focal * rays[..., 1::-1]
    spans = np.ceil(2 * np.abs(offsets).max(axis=(0, 1)) - 1e-6).astype(int)
    row, column = np.moveaxis(np.rint(offsets + spans / 2).astype(int), -1, 0)
    return (focal, int(spans[0]) + 1, int(spans[1]) + 1), (row, column)
