"""A GIF of an episode, with an overview of the robot next to a close-up of the objects."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.spatial.transform import Rotation

from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import Cell
from pushgrasp.core.kinematics import Kinematics
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.arm import SNAPSHOT_INTERVAL, Snapshot
from pushgrasp.sim.rendering import Look, TriangleScene, render_frame
from pushgrasp.sim.robot_model import RobotAppearance

FRAME_MS, FIRST_FRAME_MS, LAST_FRAME_MS = 70, 900, 1600
MAX_FRAMES = 400
"""A longer episode is sped up to this number of frames."""
TRANSIT_SPEEDUP = 3
"""The playback speed while the fingertips are above `_TRANSIT_HEIGHT` meters."""
_TRANSIT_HEIGHT = 0.2
_CLOSE_UP_MARGIN = 0.065
"""The margin around the outermost object in the close-up, in meters."""
_PANEL_HEIGHT, _PANEL_WIDTH, _CAPTION_HEIGHT, _SUPERSAMPLING = 340, 380, 34, 2
_RENDER_SETTINGS = Look(
    table=(84, 92, 106), background=(238, 241, 246), light=(0.45, 0.1, 0.85), ambient=0.62, diffuse=0.45
)
_SHADOW_COLOR, _CAPTION_BACKGROUND = (66, 73, 86), (28, 35, 48)


@dataclass(frozen=True, eq=False)
class Clip:
    """The recorded simulator states of one action."""

    caption: str
    snapshots: Sequence[Snapshot]


def render_animation(scene: Scene, clips: Sequence[Clip], final_caption: str, cell: Cell) -> bytes:
    """Return a looping GIF of the non-empty `clips`, which pauses on a last frame with `final_caption`."""
    kinematics = Kinematics.from_cell(cell)
    frames = [*_select_frames(clips, kinematics), (final_caption, clips[-1].snapshots[-1])]
    appearance = RobotAppearance(cell)
    cameras = _create_cameras([snapshot for _, snapshot in frames], scene.target, cell, kinematics)

    def render(caption: str, snapshot: Snapshot) -> Image.Image:
        robot = appearance.build_surfaces(snapshot.joints, snapshot.opening)
        surfaces = TriangleScene.concatenate([TriangleScene.from_scene(scene, snapshot.poses), robot])
        return _render_panels(surfaces, cameras, _get_target_vertices(scene, snapshot), caption)

    # All frames use one palette, so that static pixels are stored once.
    samples = [np.asarray(render(*frame)) for frame in (*frames[:: len(frames) // 4 + 1], frames[-1])]
    palette = Image.fromarray(np.vstack(samples)[::2, ::2]).quantize(
        160, Image.Quantize.MAXCOVERAGE, kmeans=1
    )
    first, *remaining = (
        render(*frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
    )
    durations = [FIRST_FRAME_MS, *[FRAME_MS] * (len(remaining) - 1), LAST_FRAME_MS]
    buffer = io.BytesIO()
    first.save(
        buffer, "GIF", save_all=True, append_images=remaining, duration=durations, loop=0, optimize=True
    )
    return buffer.getvalue()


def _select_frames(clips: Sequence[Clip], kinematics: Kinematics) -> list[tuple[str, Snapshot]]:
    """Return the caption and the snapshot of each frame, subsampled to the playback speed."""
    candidates = [(clip.caption, snapshot) for clip in clips for snapshot in clip.snapshots]
    positions, _ = kinematics.compute_tip(np.array([snapshot.joints for _, snapshot in candidates]))
    durations = np.where(positions[:, 2] < _TRANSIT_HEIGHT, 1, 1 / TRANSIT_SPEEDUP)
    frame_numbers = np.cumsum(durations) * SNAPSHOT_INTERVAL * 1000 / FRAME_MS
    frame_numbers *= min(MAX_FRAMES / frame_numbers[-1], 1)
    return [candidates[index] for index in np.unique(frame_numbers.astype(int), return_index=True)[1]]


def _create_cameras(
    snapshots: Sequence[Snapshot], target: object, cell: Cell, kinematics: Kinematics
) -> tuple[Camera, Camera]:
    """Return an overview camera, and a close-up camera that contains all object positions in `snapshots`."""
    workspace, rotation = cell.workspace, Rotation.from_rotvec([0, 0, kinematics.bearing])
    positions = np.concatenate([snapshot.poses[:, :3] for snapshot in snapshots])
    # The target stays in the image when it is carried out of the workspace.
    is_target = np.tile(np.arange(len(snapshots[0].poses)) == target, len(snapshots)) & (positions[:, 2] > 0)
    positions = positions[workspace.contains(positions[:, :2]) | is_target]
    positions = positions if len(positions) else np.append(workspace.centre, 0)[None]
    center = (positions.min(axis=0) + positions.max(axis=0)) / 2
    # A higher viewpoint is needed to see over fixtures.
    eye = center + rotation.apply((0.32, 0.4, 0.85) if cell.fixtures else (0.5, 0.62, 0.6))
    shape, up = (_PANEL_HEIGHT * _SUPERSAMPLING, _PANEL_WIDTH * _SUPERSAMPLING), (0, 0, 1)
    projected = Camera.looking_at(eye, center, up, 1.0, (1, 1)).project(positions)
    focal_length = shape[0] / 2 / (np.abs(projected[:, :2]).max() + _CLOSE_UP_MARGIN / projected[:, 2].min())
    arm_height = kinematics.compute_link_frames(kinematics.park_joints)[:, 2, 3].max()
    scale = max(float(np.linalg.norm(workspace.centre)) / 0.5, arm_height / 0.6, 1)
    overview_eye, arm_center = scale * rotation.apply([(1.5, 1.15, 1.0), (0.3, -0.06, 0.24)])
    return (
        Camera.looking_at(overview_eye, arm_center, up, 1.65 * shape[1], shape),
        Camera.looking_at(eye, center, up, focal_length, shape),
    )


def _get_target_vertices(scene: Scene, snapshot: Snapshot) -> np.ndarray:
    """Return the world vertices of the target, shape (V, 3), with V = 0 if there is none on the table."""
    if not isinstance(scene.target, int) or np.isnan(pose := snapshot.poses[scene.target]).any():
        return np.empty((0, 3))
    return replace(scene.bodies[scene.target], pose=pose).vertices


def _render_panels(
    surfaces: TriangleScene, cameras: Sequence[Camera], target_vertices: np.ndarray, caption: str
) -> Image.Image:
    """Return one frame: an image from each of `cameras`, with the target outlined in the last."""
    light, background = _RENDER_SETTINGS.light, _RENDER_SETTINGS.background
    shadows = surfaces.triangles - surfaces.triangles[..., 2:] * np.divide(light, light[2])
    surfaces = TriangleScene.concatenate(
        [surfaces, TriangleScene.from_triangles(shadows + np.array([0, 0, 2e-4]), _SHADOW_COLOR)]
    )
    panels = [render_frame(surfaces, camera, _RENDER_SETTINGS).color for camera in cameras]
    if len(target_vertices):
        outline = cv2.convexHull(np.rint(cameras[-1].project(target_vertices)[:, :2]).astype(np.int32))
        cv2.polylines(panels[-1], [outline], True, (255, 255, 255), _SUPERSAMPLING + 1)
    size = (_PANEL_WIDTH, _PANEL_HEIGHT)
    pixels = np.hstack([cv2.resize(panel, size, interpolation=cv2.INTER_AREA) for panel in panels])
    pixels[:, _PANEL_WIDTH - 1 : _PANEL_WIDTH + 1] = background
    pixels = cv2.copyMakeBorder(
        pixels, 0, _CAPTION_HEIGHT, 0, 0, cv2.BORDER_CONSTANT, value=_CAPTION_BACKGROUND
    )
    image, anchor = Image.fromarray(pixels), (12, _PANEL_HEIGHT + _CAPTION_HEIGHT / 2)
    ImageDraw.Draw(image).text(anchor, caption, background, ImageFont.load_default(17), anchor="lm")
    return image
