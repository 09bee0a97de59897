"""A Universal Robots e-Series arm. The world frame is the controller's `base`, lowered by `base_height`."""

import contextlib
import json
import logging
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.core.interrupts import defer_signals
from pushgrasp.hardware import ur_control
from pushgrasp.hardware.drivers import ArmState, Timeouts, import_hardware_library

TCP_SETBACK = 0.04
"""Meters from the closed fingertips back to the TCP, which is about where an open RG2's fingertips are."""


class UrArm:
    """An `ArmDriver` that runs `ur_control` in a child process.

    Some ur-rtde calls block without a timeout while they hold the GIL. A separate process can be given a
    timeout, and its force guard never waits for the policy or a camera.
    """

    def __init__(self, cell: Cell, timeouts: Timeouts) -> None:
        cell.require_ur_arm("the real back end")
        self._config, self._timeouts = cell.get_robot(), timeouts
        if cell.arm != "ur5e":
            raise InputError(
                f"{cell.name}: arm: a CB3 UR5 cannot sense the guard's force, as its force "
                'reading is accurate only to 25 N; an e-Series arm ("ur5e") is required'
            )
        import_hardware_library("rtde_control")
        self._name, self._tcp_offset = f"the robot at {self._config.address}", cell.tool_length - TCP_SETBACK
        self._is_program_active = False
        # In a new session, the child does not receive Ctrl-C before it has stopped the arm.
        self._child = subprocess.Popen(
            [sys.executable, "-P", ur_control.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self._reports: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._read_reports, daemon=True).start()
        config = {
            "address": self._config.address,
            "tcp_offset": self._tcp_offset,
            "timeouts": timeouts._asdict(),
        }
        self.description: str = self._send_request(config, timeout=timeouts.connection)["reply"]
        self._is_program_active = True

    def get_state(self, settling_time: float = 0.0) -> ArmState:
        request = {"method": "wait", "duration": settling_time}
        return self._parse_state(self._send_request(request, timeout=settling_time + 4 * self._timeouts.arm))

    def is_within_limits(self, flange: np.ndarray) -> bool:
        request = {"method": "is_within_limits", "pose": self._to_tcp_pose(flange)}
        return bool(self._send_request(request)["reply"])

    def zero_force(self) -> None:
        self._send_request({"method": "zero_force"})

    def move_linear(
        self, flange: np.ndarray, speed: float, force_limit: float, watch: Callable[[ArmState], object]
    ) -> bool:
        pose = self._to_tcp_pose(flange)
        request = {"method": "move", "pose": pose, "speed": speed, "force_limit": force_limit}
        report = self._send_request(request, watch)
        watch(self._parse_state(report))
        return bool(report["reply"])

    def close(self) -> None:
        """Close the child's input, on which it stops the program. If it fails to, stop the program here."""
        with defer_signals():
            with contextlib.suppress(OSError):
                self._child.stdin.close()  # type: ignore[union-attr]
            try:
                self._child.wait(2 * self._timeouts.arm)
            except subprocess.TimeoutExpired:
                self._child.kill()
                self._child.wait()
            needs_stop, self._is_program_active = self._is_program_active and self._child.returncode, False
            if needs_stop and not ur_control.stop_program(self._config.address, 2 * self._timeouts.arm):
                logging.getLogger("pushgrasp").warning(
                    "%s did not confirm that its program has stopped. Stop it on the pendant: "
                    "a paused program continues its last move when it is resumed.",
                    self._name.capitalize(),
                )

    def _send_request(
        self,
        request: dict[str, Any],
        on_state: Callable[[ArmState], object] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Return the report that answers `request`. `timeout` is in seconds between two reports."""
        timeout = timeout or 4 * self._timeouts.arm
        try:
            if self._child.poll() is not None and self._reports.empty():
                raise BackendError(f"{self._name} was stopped and is disconnected")
            # If the child has exited, its last report gives the cause.
            with contextlib.suppress(OSError, ValueError):
                print(json.dumps(request), file=self._child.stdin, flush=True)
            while "reply" not in (report := self._reports.get(timeout=timeout)):
                if "error" in report:
                    raise BackendError(f"{self._name}: {report['error']}")
                if on_state is not None and self._reports.empty():
                    on_state(self._parse_state(report))
            return report
        except BaseException as error:
            self.close()
            if isinstance(error, queue.Empty):
                raise BackendError(f"{self._name}: no connection: timed out after {timeout:g} s") from None
            raise

    def _read_reports(self) -> None:
        with self._child.stdout as lines:  # type: ignore[union-attr]
            for line in lines:
                with contextlib.suppress(ValueError):
                    self._reports.put(json.loads(line))
        self._reports.put({"error": "the connection was lost, as the control process has exited"})

    def _to_tcp_pose(self, flange: np.ndarray) -> list[float]:
        """Return the TCP's position and rotation vector in the controller's base frame."""
        position = flange[:3, 3] + self._tcp_offset * flange[:3, 2] - (0, 0, self._config.base_height)
        return [*position.tolist(), *Rotation.from_matrix(flange[:3, :3]).as_rotvec().tolist()]

    def _parse_state(self, report: dict[str, Any]) -> ArmState:
        flange = np.eye(4)
        flange[:3, :3] = Rotation.from_rotvec(report["pose"][3:]).as_matrix()
        tcp_position = np.add(report["pose"][:3], (0, 0, self._config.base_height))
        flange[:3, 3] = tcp_position - self._tcp_offset * flange[:3, 2]
        return ArmState(flange, report["force"])
