"""The next action for one saved RGB-D frame or point cloud."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pushgrasp.cells.option import CellOption
from pushgrasp.core.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from pushgrasp.core.cell import Cell, MountedCamera
    from pushgrasp.perception.capture import Capture
    from pushgrasp.perception.text_matching import TextMatch


@dataclass(frozen=True)
class Options:
    """The next action for an RGB-D frame or point cloud, whose target is a click, text, mask or class."""

    out: Path
    """The output directory for action.json, overlay.png and mask.png. Earlier ones are renamed previous-*."""
    color: Path | None = None
    """The color image, of the depth image's size or a multiple of it."""
    depth: Path | None = None
    """Depth aligned to the color image: a 16-bit PNG, a TIFF or EXR file, or a .npy array."""
    intrinsics: Path | None = None
    """The color camera's 3×3 matrix, or a file from RealSense, OpenCV, ROS, Open3D, BOP or MATLAB.
    Needed for images, unless --cell gives it."""
    pose: Path | None = None
    """The 4×4 camera-to-world matrix in meters, or a file from calibrate, easy_handeye, ROS, Open3D or BOP.
    Without it or --cell, the action is given in a frame on the table."""
    tool_pose: Path | None = None
    """For a wrist camera: the tool-to-world matrix at the time of the frame."""
    depth_scale: float | None = None
    """Meters per unit of depth. By default the intrinsics file's, or 1 for floats and 0.001 for integers.
    With --points, meters per unit of the cloud; by default 1."""
    click: tuple[float, float] | None = None
    """The column U and row V of a pixel on the target. SAM 2.1 finds the whole object: the first use
    downloads it from Hugging Face (facebook/sam2.1-hiera-tiny, 156 MB), and later ones work offline."""
    box: tuple[float, float, float, float] | None = None
    """The corners U0 V0 U1 V1 of a box around the target. It uses SAM 2.1, as --click does."""
    text: str | None = None
    """The target in words, such as "the blue flashlight". SigLIP 2 ranks the objects that SAM 2.1 finds: the
    first use downloads it from Hugging Face (google/siglip2-base-patch16-224, 1.5 GB)."""
    mask: Path | None = None
    """An image that is nonzero only on the target, or a label image with --mask-label.
    With --points, also a .npy array with one value for each point."""
    target_color: str | None = None
    """The target's class, for SegNet to find: red, orange, yellow, green, blue, indigo or violet."""
    target_object: str | None = None
    """The target's name, for a SegNet from `train-segmenter --objects` to find. Needs --segmenter."""
    segmenter: Path | None = None
    """The output of train-segmenter, instead of the shipped SegNet."""
    cell: CellOption = None
    """The cell: its gripper, fixtures and workspace, and its camera if --intrinsics or --pose is omitted."""
    camera: int | None = None
    """Which of the cell's cameras took the frame, from 1, if it has several."""
    agent: str | None = None
    """An agent's name, or module:Name for your own; by default the checkpoint's, or dqac."""
    checkpoint: Path | None = None
    """A training run or weights file, instead of the shipped policy."""
    gripper: str | None = None
    """rg2, rg2-110, 2f85, panda or a JSON file of sizes; by default the cell's, the checkpoint's, or rg2."""
    spec: Path | None = None
    """Safety rules, with x and y in the pose's world frame and z above the table."""
    spec_z_from_table: bool = False
    """Confirms that the rules' heights count from the table, where that is not at the pose's z = 0."""
    decoding: Literal["hard", "robust", "filter", "off"] = "hard"
    """How the rules are enforced."""
    mask_label: int | None = None
    """The target's value in a --mask image that labels several objects."""
    max_tilt: float | None = None
    """The maximum tilt of the gripper from vertical, in degrees up to 45; by default the cell's, or 0."""
    top: int | None = None
    """List up to this many distinct actions, best first, under `candidates` in action.json."""
    points: Path | None = None
    """A PLY or PCD point cloud, instead of --color and --depth."""
    points_frame: Literal["camera", "opengl", "world"] = "camera"
    """The cloud's frame: the optical one (y down, z forward), the camera's with y up and z backward, or the
    world of --pose."""
    target_point: tuple[float, float, float] | None = None
    """X Y Z of a point on the target, in the frame and unit of --points. It uses SAM 2.1, as --click does."""
    network: str | None = None
    """The module:Name of train --network, which that run's checkpoint needs again."""


def run(options: Options) -> None:
    from pushgrasp.evaluation.prediction_files import archive_prediction

    # First, so that no failure or delay leaves a stale action.json.
    archive_prediction(options.out, (options.color, options.depth, options.mask))
    _validate_input_options(options)
    _validate_target_options(options)
    if options.top is not None and options.top < 1:
        raise InputError(f"--top must be a positive integer, got {options.top}")

    from pushgrasp.agents.registry import load_policy, read_checkpoint_cell
    from pushgrasp.cells.calibration_record import read_calibration_record
    from pushgrasp.cells.loading import load_cell
    from pushgrasp.evaluation.predict import describe_camera, predict
    from pushgrasp.perception.tabletop import observe

    # Without --cell the frame may show any table, so the checkpoint's cell provides only the gripper.
    resolved_cell = load_cell(
        options.cell or read_checkpoint_cell(options.checkpoint, options.agent),
        options.gripper,
        max_tilt=options.max_tilt,
    )
    cell = None if options.cell is None else resolved_cell
    capture = _read_capture(options, cell)
    if options.pose and read_calibration_record(options.pose).is_simulated:
        logging.getLogger("pushgrasp").warning(
            "%s comes from a simulated calibration, so it is not valid for a real camera", options.pose
        )
    matches = _match_text(options.text, capture)
    tabletop = observe(
        capture.frame,
        matches[0].mask if matches else _load_mask(options, capture),
        _get_click(options, capture),
        capture.posed,
        box=options.box and capture.transform_box(options.box),
        cell=cell,
    )
    print(describe_camera(tabletop))
    policy = load_policy(
        options.checkpoint,
        agent=options.agent,
        network=options.network,
        cell=cell,
        gripper=resolved_cell.gripper,
        spec=options.spec,
        decoding=options.decoding,
        trained_cell=False,
        max_tilt=options.max_tilt,
    )
    policy.reset()
    prediction = predict(tabletop, policy, resolved_cell.gripper, options.spec_z_from_table, top=options.top)
    if len(matches) > 1:
        prediction = replace(prediction, ties=matches)
    action_path, *image_paths = prediction.save(options.out, capture)
    print(f"{prediction.summary}\nWrote {action_path}, {' and '.join(map(str, image_paths))}")


def _validate_input_options(options: Options) -> None:
    if options.points is not None:
        if options.color or options.depth:
            raise InputError("--points replaces --color and --depth: give either the cloud or the images")
    elif not (options.color and options.depth):
        raise InputError("give both --color and --depth, or a point cloud with --points")
    elif options.target_point or options.points_frame != "camera":
        raise InputError("--target-point and --points-frame refer to a point cloud, so they need --points")


def _validate_target_options(options: Options) -> None:
    prompts = (options.click, options.box, options.mask, options.target_color, options.target_object)
    if sum(prompt is not None for prompt in (*prompts, options.text, options.target_point)) != 1:
        raise InputError(
            "specify the target by exactly one of --click, --box, --text, --mask, --target-color and "
            "--target-object" + (", or by --target-point" if options.points else "")
        )
    if options.mask_label is not None and options.mask is None:
        raise InputError("--mask-label selects a value of the --mask image, so it needs --mask")
    if options.segmenter and not (options.target_color or options.target_object):
        raise InputError("--segmenter needs --target-color or --target-object, the class to segment")
    if options.target_object is not None and not options.segmenter:
        raise InputError(
            "the shipped SegNet knows only colors, so --target-object needs --segmenter: "
            "the output of `pushgrasp train-segmenter --objects DIR`"
        )


def _read_capture(options: Options, cell: Cell | None) -> Capture:
    from pushgrasp.perception.capture import read_capture
    from pushgrasp.perception.cloud_capture import read_point_cloud
    from pushgrasp.perception.lens import Lens

    intrinsics: str | Path | Lens | None = options.intrinsics
    pose: str | Path | np.ndarray | None = options.pose
    if cell is not None and (pose is None or (intrinsics is None and options.points is None)):
        mount = _select_mount(cell, options.camera)
        intrinsics = intrinsics or mount.intrinsics_file or Lens(mount.camera.intrinsics, shape=mount.shape)
        pose = options.pose or _get_pose(mount, options)
    elif cell is None and options.camera is not None:
        raise InputError("--camera selects one of a cell's cameras, so it needs --cell")
    world_frame: Literal["file", "cell"] = "file" if cell is None else "cell"
    if options.points is not None:
        return read_point_cloud(
            options.points,
            pose,
            points_frame=options.points_frame,
            scale=1.0 if options.depth_scale is None else options.depth_scale,
            intrinsics=intrinsics,
            tool_pose=options.tool_pose,
            world_frame=world_frame,
        )
    assert options.color and options.depth, "_validate_input_options requires both images"
    if intrinsics is None:
        raise InputError("give the camera's --intrinsics, or a --cell that has them")
    return read_capture(
        options.color, options.depth, intrinsics, pose, options.depth_scale, options.tool_pose, world_frame
    )


def _select_mount(cell: Cell, number: int | None) -> MountedCamera:
    count = len(cell.mounts)
    if number is None and count == 1:
        return cell.mounts[0]
    if number is None or not 1 <= number <= count:
        raise InputError(
            f"the cell {cell.name} has {count} camera{'s' * (count > 1)}: select the frame's with "
            f"--camera, from 1 to {count}, or give --intrinsics and --pose"
        )
    return cell.mounts[number - 1]


def _get_pose(mount: MountedCamera, options: Options) -> str | np.ndarray:
    if mount.pose_file and not mount.calibrated:
        raise InputError(
            f"{mount.pose_file} is missing or comes from a simulated calibration: "
            "run `pushgrasp calibrate --backend real`, or give --pose"
        )
    if mount.held_at and not (options.tool_pose and mount.pose_file):
        raise InputError(
            "the cell's camera is on the wrist, and a saved frame does not record the tool's pose: "
            "give --tool-pose, or the camera's own --pose"
        )
    return mount.pose_file if options.tool_pose and mount.pose_file else mount.camera.world_from_camera


def _get_click(options: Options, capture: Capture) -> tuple[float, float] | None:
    from pushgrasp.perception.cloud_capture import CloudCapture

    if options.target_point and isinstance(capture, CloudCapture):
        return capture.locate_point(options.target_point)
    return options.click and capture.pixel(options.click)


def _match_text(text: str | None, capture: Capture) -> tuple[TextMatch, ...]:
    if text is None:
        return ()

    from pushgrasp.perception.text_matching import match_text

    if not (matches := match_text(capture.frame, text)):
        raise InputError(
            f"no object in the frame matches --text {text!r}: it is absent or hidden. "
            "If it is visible, describe it differently or use --click"
        )
    return matches


def _load_mask(options: Options, capture: Capture) -> np.ndarray | None:
    if options.mask is not None:
        return capture.read_mask(options.mask, options.mask_label)
    if (name := options.target_object or options.target_color) is None:
        return None

    from pushgrasp.perception.segmenter import load_segmenter

    mask = load_segmenter(options.segmenter)(capture.frame, name)
    if not mask.any():
        raise InputError(f"the mask is empty: SegNet finds no {name!r}; try --click or --mask")
    return mask
