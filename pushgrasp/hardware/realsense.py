"""An Intel RealSense on USB, or a recording of one, through pyrealsense2."""

import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pushgrasp.core.cell import MountedCamera
from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.hardware.drivers import RgbdImage, Timeouts, import_hardware_library

FRAME_RATE = 15
"""Frames per second. The D400 cameras support this rate at all their usual resolutions."""
WARMUP_FRAME_COUNT = 15
"""The number of initial frames that are discarded while the automatic exposure converges."""
IN_FLIGHT_FRAME_COUNT = 2
"""The number of frames that may have been exposed but not yet delivered."""


class RawFrame(NamedTuple):
    """An RGB-D image in the form that `capture` saves."""

    color: np.ndarray
    """(H, W, 3) uint8 RGB."""
    depth: np.ndarray
    """(H, W) uint16, aligned to `color`; 0 where invalid."""
    intrinsics: dict[str, Any]
    """The content of intrinsics.json, including `depth_scale`, the meters per unit of `depth`."""


class RealSense:
    """A `CameraDriver` for the device with `mount.serial`, or else for the only connected one.

    The lens comes from `mount.intrinsics_file`, or else from the device. `mount.depth_correction` is applied.
    """

    def __init__(self, mount: MountedCamera, timeouts: Timeouts) -> None:
        rs = import_hardware_library("pyrealsense2")
        self._mount, self._timeouts = mount, timeouts
        try:
            context = _create_context()
            serials = [device.get_info(rs.camera_info.serial_number) for device in context.query_devices()]
        except RuntimeError as error:
            raise BackendError(f"no RealSense camera can be opened: {error}") from error
        if not serials:
            raise BackendError("no RealSense camera is connected; check its cable and the udev rules")
        serial = mount.serial or (serials[0] if len(serials) == 1 else None)
        if serial not in serials:
            raise BackendError(f"serial must be a connected RealSense ({', '.join(serials)}), got {serial}")
        self.name, (height, width) = f"RealSense {serial}", mount.shape
        config, self._pipeline = rs.config(), rs.pipeline(context)
        config.enable_device(serial)
        config.enable_stream(rs.stream.color, width, height, rs.format.rgb8, FRAME_RATE)
        config.enable_stream(rs.stream.depth, rs.format.z16, FRAME_RATE)
        try:
            self._pipeline.start(config)
        except RuntimeError as error:
            raise BackendError(
                f"{self.name} cannot stream {width}×{height} color with depth ({error}): "
                "use a USB 3 port, and close other programs that use the camera"
            ) from error
        self._frame_numbers, self._last_frame_time = (-1, -1), time.monotonic()
        try:
            for _ in range(WARMUP_FRAME_COUNT):
                self._wait_for_frames(timeouts.connection / 2)
        except BaseException:
            self.close()
            raise

    def capture_image(self) -> RgbdImage:
        return self._convert_frame(self._read_current_frame())

    def capture_raw_frame(self) -> RawFrame:
        """Return the captured image with the device's intrinsics, and with depth in the device's unit."""
        frame = self._read_current_frame()
        units = np.nan_to_num(self._convert_frame(frame).depth) / frame.intrinsics["depth_scale"]
        return frame._replace(depth=np.rint(units).clip(0, 2**16 - 1).astype(np.uint16))

    def check_stream(self) -> None:
        if self._poll_frames(0) is None and time.monotonic() - self._last_frame_time > self._timeouts.frame:
            self._wait_for_frames(2 / FRAME_RATE)

    def close(self) -> None:
        self._pipeline.stop()

    def _read_current_frame(self) -> RawFrame:
        while self._poll_frames(0) is not None:
            pass
        for _ in range(IN_FLIGHT_FRAME_COUNT):
            self._wait_for_frames(self._timeouts.frame)
        return _align_frames(self._wait_for_frames(self._timeouts.frame))

    def _convert_frame(self, frame: RawFrame) -> RgbdImage:
        from pushgrasp.perception.calibration import parse_lens_fields, read_intrinsics

        color, units, intrinsics = frame
        path, correction = self._mount.intrinsics_file, self._mount.depth_correction
        lens = read_intrinsics(Path(path)) if path else parse_lens_fields(intrinsics)
        depth = np.where(units > 0, units * np.float32(intrinsics["depth_scale"]), np.float32(np.nan))
        return RgbdImage(color, correction.apply(depth, lens.matrix) if correction else depth, lens)

    def _wait_for_frames(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while (remaining := deadline - time.monotonic()) > 0:
            if (frames := self._poll_frames(remaining)) is not None:
                return frames
        elapsed = time.monotonic() - self._last_frame_time
        raise BackendError(f"{self.name}: its frames are stale, with no new one for {elapsed:.1f} s")

    def _poll_frames(self, timeout: float) -> Any:
        """Return a frameset that is new in both streams, or None. The library repeats a stalled stream."""
        try:
            if timeout:
                _, frames = self._pipeline.try_wait_for_frames(math.ceil(1000 * timeout))
            else:
                frames = self._pipeline.poll_for_frames()
        except RuntimeError as error:
            raise BackendError(f"{self.name}: the connection was lost ({error})") from error
        if not frames or not frames.get_color_frame() or not frames.get_depth_frame():
            return None
        numbers = (frames.get_color_frame().frame_number, frames.get_depth_frame().frame_number)
        if numbers[0] == self._frame_numbers[0] or numbers[1] == self._frame_numbers[1]:
            return None
        self._frame_numbers, self._last_frame_time = numbers, time.monotonic()
        return frames


def read_recording(path: Path) -> RawFrame:
    """Return the first frame of the recording at `path` that has both color and depth."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such recording")
    rs = import_hardware_library("pyrealsense2")
    config, pipeline = rs.config(), rs.pipeline(_create_context())
    try:
        config.enable_device_from_file(str(path), repeat_playback=False)
        playback = pipeline.start(config).get_device().as_playback()
        try:
            playback.set_real_time(False)
            for _ in range(100):
                has_frames, frames = pipeline.try_wait_for_frames(5000)
                if not has_frames:
                    break
                if frames.get_color_frame() and frames.get_depth_frame():
                    return _align_frames(frames)
        finally:
            pipeline.stop()
    except RuntimeError as error:
        raise InputError(f"{path} is damaged or is not a RealSense recording ({str(error)[:200]})") from error
    raise InputError(f"{path} contains no frame with both color and depth")


def _create_context() -> Any:
    """Return a library context that does not search the network for cameras."""
    return import_hardware_library("pyrealsense2").context('{"dds": {"enabled": false}}')


def _align_frames(frames: Any) -> RawFrame:
    import cv2

    rs = import_hardware_library("pyrealsense2")
    frames = rs.align(rs.stream.color).process(frames)
    color, depth = frames.get_color_frame(), frames.get_depth_frame()
    conversions = {"rgb8": None, "bgr8": cv2.COLOR_BGR2RGB, "rgba8": cv2.COLOR_RGBA2RGB}
    conversions |= {"bgra8": cv2.COLOR_BGRA2RGB, "yuyv": cv2.COLOR_YUV2RGB_YUYV}
    if (pixel_format := color.profile.format().name) not in conversions:
        raise InputError(f"the color format must be one of {', '.join(conversions)}, got {pixel_format}")
    lens = color.profile.as_video_stream_profile().intrinsics
    pixels = np.array(color.get_data()).view(np.uint8).reshape(lens.height, lens.width, -1)
    fields = {name: getattr(lens, name) for name in ("width", "height", "fx", "fy", "ppx", "ppy")}
    fields |= {"model": str(lens.model), "coeffs": list(lens.coeffs), "depth_scale": depth.get_units()}
    return RawFrame(
        pixels if (code := conversions[pixel_format]) is None else cv2.cvtColor(pixels, code),
        np.array(depth.get_data()),
        {"version": 1, **fields},
    )
