"""The child process that controls a UR arm through ur-rtde and guards its motions. `ur.UrArm` starts it.

Requests and reports are lines of JSON on the standard streams. The process stops the controller's program and
exits at the first fault or at the end of its input. If it is killed or disconnected, the controller's
watchdog stops the arm. It runs as a script and imports nothing from pushgrasp, so that it starts quickly.
"""

import contextlib
import faulthandler
import json
import math
import os
import queue
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

DASHBOARD_PORT, SCRIPT_PORT, RTDE_PORT = 29999, 30003, 30004
SUPPORTED_MODELS = ("UR5", "UR5E", "UR7", "UR7E")
"""Replies to `get robot model`. A UR7e has the kinematics of a UR5e."""
WATCHDOG_FREQUENCY = 5.0
"""Hertz."""
ACCELERATION, DECELERATION = 0.5, 3.0
"""m/s²."""
POSE_TOLERANCE, SPEED_TOLERANCE = 0.001, 0.002
"""The `compute_pose_distance` within which a goal is reached, and the m/s below which the arm is at rest."""
METERS_PER_RADIAN = 0.2
"""The weight of rotation in `compute_pose_distance`."""
RETREAT_FORCE_MARGIN = 10.0
"""Newtons above its initial force that stop a move which starts beyond its limit, such as a retreat."""
REPORT_INTERVAL = 0.05
"""Seconds between two state reports during a move."""

_OUTPUTS = ("timestamp", "actual_TCP_pose", "actual_TCP_speed", "actual_TCP_force", "safety_status_bits")
_SAFETY_STOPS = {
    2: "a protective stop",
    4: "a safeguard stop",
    7: "an emergency stop",
    8: "a safety violation",
    9: "a safety fault",
}
"""Descriptions by bit index in `safety_status_bits`."""


class ControllerError(Exception):
    """A fault whose message is shown to the user."""


def check_controller(address: str) -> str:
    """Return the model and version of the controller; raise `ControllerError` unless it is ready."""
    from dashboard_client import DashboardClient

    dashboard = DashboardClient(address)
    try:
        dashboard.connect(2000)
        version = dashboard.polyscopeVersion()
    except RuntimeError:
        raise ControllerError(
            f"no connection to port {DASHBOARD_PORT}; check robot.address, the cable, "
            "and that the Dashboard Server is enabled"
        ) from None
    major, minor = (int(part) if part.isdigit() else 0 for part in [*version.split("."), ""][:2])
    if major == 3:
        raise ControllerError("it is a CB3, which cannot sense the guard's force; an e-Series is required")
    if major != 5 or minor < 6:
        raise ControllerError(f"PolyScope 5.6 or a later 5.x is required, got {version[:40]!r}")
    if (model := dashboard.getRobotModel().strip()).upper() not in SUPPORTED_MODELS:
        raise ControllerError(f"it is a {model}; a UR5e or UR7e is required")
    if (status := dashboard.safetystatus().split()[-1]) not in ("NORMAL", "REDUCED"):
        raise ControllerError(f"its safety status is {status}; clear that on the pendant")
    if (mode := dashboard.robotmode().split()[-1]) != "RUNNING":
        raise ControllerError(f"its mode is {mode}; power it on and release the brakes")
    if not dashboard.isInRemoteControl():
        raise ControllerError("it is in local control; switch the pendant to Remote Control")
    if dashboard.running():
        raise ControllerError("it is running another program; stop that first")
    dashboard.disconnect()
    # ur-rtde connects to these two ports without a timeout.
    for port, service in ((SCRIPT_PORT, "Real-Time Client"), (RTDE_PORT, "RTDE")):
        try:
            with socket.create_connection((address, port), timeout=2.0) as probe:
                if port == RTDE_PORT:
                    probe.sendall(struct.pack(">HcH", 5, b"V", 2))
                    probe.recv(4)
        except OSError:
            raise ControllerError(f"no connection to port {port}; enable the {service} service") from None
    return f"{model}, PolyScope {version}"


def stop_program(address: str, timeout: float) -> bool:
    """Stop the controller's program through the Dashboard Server. Return whether it confirmed the stop.

    This is the only way to end a paused program, whose pending move would continue on resume.
    """
    try:
        with (
            socket.create_connection((address, DASHBOARD_PORT), timeout) as connection,
            connection.makefile("rb") as replies,
        ):
            replies.readline()  # The greeting.
            connection.sendall(b"stop\n")
            if replies.readline().startswith(b"Stopped"):
                return True
            connection.sendall(b"programState\n")
            return replies.readline().startswith(b"STOPPED")
    except OSError:
        return False


def compute_pose_distance(first: list[float], second: list[float]) -> float:
    """Return the larger of the translation and the weighted rotation between two UR poses, in meters."""
    cosine = abs(math.sumprod(_to_quaternion(first[3:]), _to_quaternion(second[3:])))
    return max(math.dist(first[:3], second[:3]), METERS_PER_RADIAN * 2 * math.acos(min(cosine, 1.0)))


def _to_quaternion(rotation_vector: list[float]) -> list[float]:
    angle = math.hypot(*rotation_vector)
    scale = math.sin(angle / 2) / angle if angle else 0.0
    return [math.cos(angle / 2), *(scale * component for component in rotation_vector)]


class RtdeSession:
    """Guarded motion commands. A pose is the position and rotation vector of the TCP in the base frame."""

    def __init__(
        self, config: dict[str, Any], report: Callable[..., None], shutdown: threading.Event, log_fd: int
    ) -> None:
        """`log_fd` is a non-blocking pipe that receives everything that ur-rtde prints."""
        from rtde_control import RTDEControlInterface
        from rtde_receive import RTDEReceiveInterface

        self._report, self._shutdown, self._log_fd = report, shutdown, log_fd
        address, self._timeouts, flags = config["address"], config["timeouts"], RTDEControlInterface.Flags
        self._receive = RTDEReceiveInterface(address, variables=list(_OUTPUTS))
        # An interface with FLAG_UPLOAD_SCRIPT uploads again whenever it reconnects, which removes the
        # watchdog, and then repeats its last command. So one interface uploads, and another one controls.
        RTDEControlInterface(address, flags=flags.FLAG_NO_EXT_FT | flags.FLAG_UPLOAD_SCRIPT).disconnect()
        self._control = RTDEControlInterface(address, flags=flags.FLAG_NO_EXT_FT | flags.FLAG_NO_WAIT)
        self._timestamp = math.nan
        self._check_result(self._control.setTcp([0, 0, config["tcp_offset"], 0, 0, 0]))
        self._check_result(self._control.setWatchdog(WATCHDOG_FREQUENCY))
        self.update_state()

    def update_state(self) -> None:
        """Wait for the controller's next sample, validate it, and only then reset the watchdog."""
        self._wait_for_sample()
        if self._shutdown.is_set():
            raise ControllerError("a stop was requested")
        self.pose = self._receive.getActualTCPPose()
        self.speed = math.hypot(*self._receive.getActualTCPSpeed()[:3])
        self.force = math.hypot(*self._receive.getActualTCPForce()[:3])
        if not math.isfinite(self.force):
            raise ControllerError(f"its force sensor reports {self.force}")
        self._check_safety_status()
        self._check_result(self._control.isConnected() and self._control.kickWatchdog())

    def wait(self, duration: float) -> None:
        """Monitor the controller for `duration` seconds of its own clock."""
        deadline = self._timestamp + duration
        while self._timestamp <= deadline:
            self.update_state()

    def is_within_limits(self, pose: list[float]) -> bool:
        """Return whether `pose` satisfies the controller's safety limits."""
        is_accepted = self._control.isPoseWithinSafetyLimits(pose)
        self.update_state()  # A fault also returns False above, and raises here.
        return bool(is_accepted)

    def zero_force(self) -> None:
        self._check_result(self._control.zeroFtSensor())
        self.update_state()

    def move(self, pose: list[float], speed: float, force_limit: float) -> bool:
        """Move linearly to `pose`. Return False if more than `force_limit` newtons stopped the move."""
        limit = force_limit if self.force < force_limit else self.force + RETREAT_FORCE_MARGIN
        previous_id = self._control.getAsyncOperationProgressEx().operationId()
        self._check_result(self._control.moveL(pose, speed, ACCELERATION, True))
        if self._monitor_operation(previous_id, pose, limit):
            return True
        previous_id = self._control.getAsyncOperationProgressEx().operationId()
        self._control.stopL(DECELERATION, True)
        self._monitor_operation(previous_id, None, math.inf)
        return False

    def brake(self) -> None:
        """Decelerate a playing program's move, which is faster than `stop_program`."""
        if self._control.isConnected() and self._control.isProgramRunning():
            self._control.stopL(DECELERATION, True)

    def _monitor_operation(self, previous_id: int, goal: list[float] | None, force_limit: float) -> bool:
        """Wait until the operation after `previous_id` ends at `goal`. Return False at `force_limit`."""
        progress_pose, progress_time, report_time = self.pose, self._timestamp, -math.inf
        while True:
            self.update_state()
            if self.force > force_limit:
                return False
            operation = self._control.getAsyncOperationProgressEx()
            is_finished = operation.operationId() != previous_id and not operation.isAsyncOperationRunning()
            is_at_goal = goal is None or compute_pose_distance(self.pose, goal) < POSE_TOLERANCE
            if is_finished and is_at_goal and self.speed < SPEED_TOLERANCE:
                return True
            if compute_pose_distance(progress_pose, self.pose) > POSE_TOLERANCE / 2:
                progress_pose, progress_time = self.pose, self._timestamp
            elif self._timestamp - progress_time > (timeout := self._timeouts["stall"]):
                raise ControllerError(f"no progress for {timeout:g} s; check the pendant's speed slider")
            if self._timestamp - report_time > REPORT_INTERVAL:
                report_time = self._timestamp
                self._report(pose=self.pose, force=self.force)

    def _wait_for_sample(self) -> None:
        deadline = time.monotonic() + self._timeouts["arm"]
        while (timestamp := self._receive.getTimestamp()) == self._timestamp:
            if not self._receive.isConnected() or time.monotonic() > deadline:
                raise ControllerError("the connection was lost")
            time.sleep(0.001)
        self._timestamp = timestamp

    def _check_safety_status(self) -> None:
        bits = self._receive.getSafetyStatusBits()
        for bit_index, description in _SAFETY_STOPS.items():
            if bits >> bit_index & 1:
                raise ControllerError(f"{description} has halted it; find the cause and clear it")

    def _check_result(self, succeeded: bool) -> None:
        """Raise `ControllerError` if the last command failed or the control connection was interrupted."""
        # The log is the only place where ur-rtde reports that it reconnects.
        with contextlib.suppress(BlockingIOError):
            if b"reconnect" in os.read(self._log_fd, 1 << 16).lower():
                raise ControllerError("the control connection was interrupted")
        if not succeeded:
            # The cause arrives on the receive connection, which may lag by a sample.
            for _ in range(2):
                self._wait_for_sample()
            self._check_safety_status()
            raise ControllerError("its program was stopped or paused, on the pendant or by a lost connection")


def main() -> None:
    """Serve requests. The exit code is 0 only if no program of this process remains on the controller."""
    report_stream, (log_fd, log_write_fd) = os.fdopen(os.dup(1), "w"), os.pipe()
    os.set_blocking(log_fd, False)
    for standard_fd in (1, 2):
        os.dup2(log_write_fd, standard_fd)
    config, shutdown = json.loads(sys.stdin.readline()), threading.Event()
    address, timeouts, description, session = config["address"], config["timeouts"], None, None
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def report(**fields: Any) -> None:
        print(json.dumps(fields), file=report_stream, flush=True)

    def read_requests() -> None:
        try:
            for line in sys.stdin:
                requests.put(json.loads(line))
        finally:
            shutdown.set()

    threading.Thread(target=read_requests, daemon=True).start()
    try:
        # This timer ends the process even while a library holds the GIL.
        faulthandler.dump_traceback_later(2 * timeouts["connection"], exit=True)
        description = check_controller(address)
        session = RtdeSession(config, report, shutdown, log_fd)
        faulthandler.cancel_dump_traceback_later()
        report(reply=description)
        while True:
            session.update_state()
            if not requests.empty():
                request = requests.get()
                reply = getattr(session, request.pop("method"))(**request)
                report(reply=reply, pose=session.pose, force=session.force)
    except Exception as error:
        report(error=str(error) if isinstance(error, ControllerError) else f"the connection failed ({error})")
    finally:
        faulthandler.dump_traceback_later(4 * timeouts["arm"], exit=True)
        if session is not None:
            # ur-rtde can block here without a timeout, which must not prevent the dashboard's stop.
            (braking := threading.Thread(target=session.brake, daemon=True)).start()
            braking.join(timeouts["arm"] / 2)
        # A controller that failed the check may be running a program that is not this one.
        is_stopped = description is None or stop_program(address, 2 * timeouts["arm"])
        os._exit(0 if is_stopped else 1)  # The library's destructors would wait for the controller.


if __name__ == "__main__":
    main()
