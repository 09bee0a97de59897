"""`GripperDriver`s for an OnRobot RG2 over Modbus TCP and a Robotiq 2F-85 over its URCap's socket."""

import logging
import math
import socket
import time
from typing import Any

from pushgrasp.core.address import split_address
from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.core.gripper import Gripper
from pushgrasp.hardware.drivers import GripperState, Timeouts, import_hardware_library

GAP_TOLERANCE = 0.002
"""Meters within which two gaps are considered equal."""

_RG2_FAULTS = {
    0b0101000: "a finger's safety circuit has tripped; free the finger and power-cycle the gripper",
    0b1000000: "a finger's safety switch was pushed at power-on; free the finger and power-cycle the gripper",
    0b0010100: "a finger's safety switch is pushed; free the finger",
}
"""Messages by bit mask of the status register, the most severe first."""


def compute_link_retraction(gap: float, link_length: float, pivot_offset: float) -> float:
    """Return the retraction for parallel links that end `pivot_offset` outward when closed."""
    closed_extent = math.sqrt(link_length**2 - pivot_offset**2)
    return closed_extent - math.sqrt(max(link_length**2 - (gap / 2 + pivot_offset) ** 2, 0.0))


class Rg2:
    """The registers are those of OnRobot's Connectivity Guide, in units of 0.1 N and 0.1 mm."""

    PORT, DEVICE_ID = 502, 65
    FORCE_REGISTER, CONTROL_REGISTER, WIDTH_REGISTER, PAD_WIDTH_REGISTER = 0, 2, 267, 275
    STOP_COMMAND, GRIP_WITH_OFFSET_COMMAND = 8, 16
    BUSY_BIT, GRIP_DETECTED_BIT = 0b1, 0b10
    MAX_FORCE = 40.0
    STROKE, LINK_LENGTH, PIVOT_OFFSET = 0.110, 0.055, 0.0026
    """Meters. The stroke is measured between the fingers without pads."""

    def __init__(self, address: str, gripper: Gripper, timeouts: Timeouts) -> None:
        client_class = import_hardware_library("pymodbus.client").ModbusTcpClient
        # Otherwise pymodbus also logs each failure that is raised here.
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
        host, port = split_address(address, "the gripper", self.PORT)
        self._name, self._force = f"the RG2 at {host}:{port}", min(gripper.force, self.MAX_FORCE)
        self._client = client_class(host, port=port, timeout=timeouts.gripper, retries=0)
        self._goal_gap: float | None = None
        self._pending_command: list[int] = []
        self._is_opening, self._pad_thickness = False, 0.0
        try:
            self.get_state()
            if gripper.opening > (stroke := self.STROKE - 2 * self._pad_thickness) + GAP_TOLERANCE / 2:
                raise InputError(
                    f"{self._name} opens {1000 * stroke:.0f} mm between its pads, less than the cell's "
                    f"{1000 * gripper.opening:.0f} mm: write "
                    f'gripper = {{ preset = "rg2-110", opening = {stroke:.3f} }}'
                )
        except BaseException:
            self.close()
            raise

    def start_motion(self, gap: float) -> None:
        self._is_opening, self._goal_gap = gap > self.get_state().gap, gap
        self._pending_command = [round(10 * self._force), round(10_000 * gap), self.GRIP_WITH_OFFSET_COMMAND]
        self.get_state()

    def get_state(self) -> GripperState:
        finger_width, status = self._request("read_holding_registers", self.WIDTH_REGISTER, count=2).registers
        (pad_width,) = self._request("read_holding_registers", self.PAD_WIDTH_REGISTER).registers
        for mask, message in _RG2_FAULTS.items():
            if status & mask:
                raise BackendError(f"{self._name}: {message}")
        gap = (pad_width - 2**16 * (pad_width >= 2**15)) / 10_000
        is_busy = bool(status & self.BUSY_BIT)
        # The bit is also set by an obstacle that blocks opening.
        has_contact = bool(status & self.GRIP_DETECTED_BIT) and not self._is_opening
        # The gripper ignores commands while it is busy, and sets the busy bit some time after a command.
        if self._pending_command:
            if not is_busy:
                self._request("write_registers", self.FORCE_REGISTER, self._pending_command)
                self._pending_command = []
        elif self._goal_gap is not None and (
            is_busy or has_contact or abs(gap - self._goal_gap) < GAP_TOLERANCE
        ):
            self._goal_gap = None
        if not is_busy:
            self._pad_thickness = (finger_width / 10_000 - gap) / 2
        # The pads stay parallel, so at a zero gap they can only be in contact with each other.
        return GripperState(
            max(gap, 0.0), is_busy or self._goal_gap is not None, has_contact and gap > GAP_TOLERANCE
        )

    def compute_retraction(self, gap: float) -> float:
        return compute_link_retraction(gap, self.LINK_LENGTH, self._pad_thickness - self.PIVOT_OFFSET)

    def stop(self) -> None:
        self._goal_gap, self._pending_command = None, []
        if self.get_state().moving:
            self._request("write_register", self.CONTROL_REGISTER, self.STOP_COMMAND)

    def close(self) -> None:
        self._client.close()

    def _request(self, method_name: str, *arguments: Any, **options: Any) -> Any:
        from pymodbus.exceptions import ModbusException

        try:
            response = getattr(self._client, method_name)(*arguments, **options, device_id=self.DEVICE_ID)
        except (ModbusException, OSError) as error:
            raise BackendError(
                f"{self._name}: no connection; check the Compute Box and robot.gripper_address"
            ) from error
        if response.isError():
            raise BackendError(
                f"{self._name}: Modbus exception {response.exception_code}; check that an RG2 is mounted"
            )
        return response


class Robotiq:
    """`GET` and `SET` access the registers of Robotiq's manual. Position, speed and force are in [0, 255]."""

    PORT = 63352
    STA_RESET, STA_ACTIVE = 0, 3
    OBJ_MOVING, OBJ_CONTACT_WHILE_CLOSING = 0, 2
    CLOSED_POSITION = 228
    """The position at which the standard pads touch. An encompassing grasp can exceed it."""
    MIN_FORCE, MAX_FORCE = 20.0, 235.0
    STROKE, LINK_LENGTH, PIVOT_OFFSET = 0.085, 0.05715, -0.0054

    def __init__(self, address: str, gripper: Gripper, timeouts: Timeouts, activate: bool = False) -> None:
        """With `activate`, reset and activate the gripper, which opens and closes its fingers."""
        host, port = split_address(address, "the gripper", self.PORT)
        self._name = f"the 2F-85 at {host}:{port}"
        force_fraction = (gripper.force - self.MIN_FORCE) / (self.MAX_FORCE - self.MIN_FORCE)
        self._force = round(255 * min(max(force_fraction, 0.0), 1.0))
        self._goal_position: int | None = None
        if gripper.opening > self.STROKE + GAP_TOLERANCE / 2:
            raise InputError(
                f"{self._name} opens {1000 * self.STROKE:.0f} mm, less than the cell's "
                f"{1000 * gripper.opening:.0f} mm"
            )
        try:
            self._socket = socket.create_connection((host, port), timeout=timeouts.gripper)
        except OSError as error:
            raise BackendError(f"{self._name}: no connection; check that its URCap is installed") from error
        try:
            if activate:
                self._activate(timeouts.connection)
            if self._read_register("STA") != self.STA_ACTIVE:
                raise BackendError(f"{self._name} is not activated: run `pushgrasp gripper activate`")
            self.get_state()
        except BaseException:
            self.close()
            raise

    def start_motion(self, gap: float) -> None:
        position = 255 if gap <= 0 else max(round(self.CLOSED_POSITION * (1 - gap / self.STROKE)), 0)
        self._goal_position = position
        self._write_registers(POS=position, SPE=64, FOR=self._force, GTO=1)

    def get_state(self) -> GripperState:
        if fault := self._read_register("FLT"):
            raise BackendError(
                f"{self._name} reports fault {fault:#04x}: remove its cause (see Robotiq's manual), "
                "and run `pushgrasp gripper activate`"
            )
        # Until the gripper echoes a request in PRE, OBJ describes the previous request.
        is_acknowledged = self._goal_position is None or self._read_register("PRE") == self._goal_position
        status, position = self._read_register("OBJ"), self._read_register("POS")
        is_moving = self._goal_position is not None and (not is_acknowledged or status == self.OBJ_MOVING)
        gap = max(self.STROKE * (1 - position / self.CLOSED_POSITION), 0.0)
        return GripperState(gap, is_moving, status == self.OBJ_CONTACT_WHILE_CLOSING)

    def compute_retraction(self, gap: float) -> float:
        return compute_link_retraction(gap, self.LINK_LENGTH, self.PIVOT_OFFSET)

    def stop(self) -> None:
        if self.get_state().moving:
            self._write_registers(GTO=0)
        self._goal_position = None

    def close(self) -> None:
        self._socket.close()

    def _activate(self, timeout: float) -> None:
        """Activation starts on a rising edge of ACT, which also clears a major fault."""
        for activation_bit, expected_status in ((0, self.STA_RESET), (1, self.STA_ACTIVE)):
            self._write_registers(GTO=0, ATR=0, ACT=activation_bit)
            deadline = time.monotonic() + timeout
            while (status := self._read_register("STA")) != expected_status:
                if time.monotonic() > deadline:
                    raise BackendError(
                        f"{self._name}: activation timed out after {timeout:g} s with STA = {status}; "
                        "check that the fingers can move freely"
                    )
                time.sleep(0.02)

    def _read_register(self, name: str) -> int:
        response = self._request(f"GET {name}", b"\n")
        echoed_name, _, value = response.partition(" ")
        if echoed_name != name or not value.isdigit():
            raise BackendError(f"{self._name} answers GET {name} with {response!r}; check its power")
        return int(value)

    def _write_registers(self, **values: int) -> None:
        command = "SET " + " ".join(f"{name} {value}" for name, value in values.items())
        if (response := self._request(command, b"ack")) != "ack":
            raise BackendError(f"{self._name} answers {command} with {response!r}")

    def _request(self, command: str, terminator: bytes) -> str:
        response = b""
        try:
            self._socket.sendall(f"{command}\n".encode())
            while not response.lstrip().endswith((terminator, b"\n")) and len(response) < 64:
                if not (chunk := self._socket.recv(64)):
                    raise ConnectionResetError
                response += chunk
        except OSError as error:
            raise BackendError(f"{self._name}: the connection was lost") from error
        return response.decode(errors="replace").strip()
