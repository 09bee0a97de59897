"""A RealSense camera that is pyrealsense2's own software device.

The library's context drops a software device as soon as it is added, so its pipeline cannot find one. This
class therefore also replaces those two. The frames, their synchronization and alignment are the library's.
"""

import numpy as np
import pyrealsense2 as rs

DEPTH_UNIT = 0.00025
"""Meters. It is not the usual millimeter, so that a client which assumes that unit fails."""
FRAME_RATE = 15


class SoftwareCamera:
    def __init__(self, camera):
        self.device, self.frame_number, self.streams = rs.software_device(), 0, []
        self.device.register_info(rs.camera_info.serial_number, "1")
        lens = rs.intrinsics()
        (lens.height, lens.width), lens.model = camera.shape, rs.distortion.brown_conrady
        lens.fx, lens.fy, lens.ppx, lens.ppy = camera.intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]]
        formats = ((rs.stream.color, rs.format.rgb8, 3), (rs.stream.depth, rs.format.z16, 2))
        for stream_type, pixel_format, pixel_size in formats:
            stream, sensor = rs.video_stream(), self.device.add_sensor(stream_type.name)
            stream.type, stream.fmt, stream.bpp = stream_type, pixel_format, pixel_size
            stream.width, stream.height, stream.intrinsics = lens.width, lens.height, lens
            stream.fps, stream.index, stream.uid = FRAME_RATE, 0, pixel_size
            self.streams.append((sensor, sensor.add_video_stream(stream, True), pixel_size))
        (_, color_profile, _), (depth_sensor, depth_profile, _) = self.streams
        depth_sensor.add_read_only_option(rs.option.depth_units, DEPTH_UNIT)
        identity = rs.extrinsics()
        identity.rotation, identity.translation = np.eye(3).ravel().tolist(), [0, 0, 0]
        depth_profile.register_extrinsics_to(color_profile, identity)
        self.device.create_matcher(rs.matchers.default)
        self.syncer = rs.syncer(1)
        self.poll_for_frames = self.syncer.poll_for_frames
        self.try_wait_for_frames = self.syncer.try_wait_for_frames

    def query_devices(self):
        return [self.device]

    def start(self, config):
        for sensor, profile, _ in self.streams:
            sensor.open(profile)
            sensor.start(self.syncer)

    def stop(self):
        for sensor, _, _ in self.streams:
            sensor.stop()
            sensor.close()

    def set_images(self, color, depth):
        """Set the content of the following frames. `depth` is in meters."""
        self.images = color, np.rint(np.nan_to_num(depth) / DEPTH_UNIT).astype(np.uint16)

    def publish_frames(self, stream_count=2):
        """Send one frame on each of the first `stream_count` streams: color, then depth."""
        self.frame_number += 1
        for (sensor, profile, pixel_size), image in zip(
            self.streams[:stream_count], self.images, strict=False
        ):
            frame = rs.software_video_frame()
            frame.bpp, frame.stride = pixel_size, pixel_size * image.shape[1]
            frame.profile = profile.as_video_stream_profile()
            frame.pixels, frame.depth_units = image, DEPTH_UNIT
            frame.frame_number, frame.timestamp = self.frame_number, self.frame_number * 1000 / FRAME_RATE
            frame.domain = rs.timestamp_domain.hardware_clock
            sensor.on_video_frame(frame)
