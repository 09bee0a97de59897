"""A UR e-Series controller on its dashboard, real-time and RTDE ports, after the maker's guides to them.

It does not interpret URScript. Once a program is uploaded, it emulates the register handshake of ur-rtde's.
Its clock advances with the client's inputs, so slow motions are quick and the machine's load has no effect.
"""

import math
import struct
import time
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

STRUCT_FORMATS = {"DOUBLE": "d", "INT32": "i", "UINT32": "I", "VECTOR6D": "6d"}
FIELD_TYPES = {
    "timestamp": "DOUBLE",
    **dict.fromkeys(("robot_status_bits", "safety_status_bits", "runtime_state"), "UINT32"),
    **dict.fromkeys(("actual_TCP_pose", "actual_TCP_speed", "actual_TCP_force"), "VECTOR6D"),
    "external_force_torque": "VECTOR6D",
    **{f"{side}put_int_register_{index}": "INT32" for side in ("in", "out") for index in range(48)},
    **{f"{side}put_double_register_{index}": "DOUBLE" for side in ("in", "out") for index in range(48)},
}
STOPPED, PLAYING, PAUSED = 1, 2, 4
"""Values of `runtime_state`."""
PROGRAM_STATES = {STOPPED: "STOPPED", PLAYING: "PLAYING", PAUSED: "PAUSED"}
SAFETY_BITS = {"NORMAL": 0, "PROTECTIVE_STOP": 2, "SAFEGUARD_STOP": 4, "ROBOT_EMERGENCY_STOP": 7}
READY, DONE = 1, 2
MOVE_L, ZERO_FORCE, SET_TCP, STOP_L, SET_WATCHDOG, WITHIN_LIMITS, STOP_SCRIPT = 3, 8, 29, 33, 35, 36, 255
FORCE_BIAS = np.array([9.0, -7.0, 16.0])
"""Newtons that the sensor reports until it is zeroed."""
FREE_SPACE_STEP = 0.005
"""Meters between the samples of a move that needs no physics."""


class Move(NamedTuple):
    """One `movel`, between two (4, 4) flange poses."""

    start: np.ndarray
    goal: np.ndarray
    speed: float
    has_watchdog: bool


class Controller:
    def __init__(
        self, world, version=(5, 15, 2, 0), dashboard=None, max_x=math.inf, used_inputs=(), is_stalled=False
    ):
        """`dashboard` overrides replies, and `max_x` is a safety plane.

        `used_inputs` are RTDE inputs that another client owns. `is_stalled` sets the speed slider to zero.
        """
        self.world, self.version, self.dashboard_overrides = world, version, dashboard or {}
        self.max_x, self.used_inputs, self.is_stalled = max_x, set(used_inputs), is_stalled
        self.clock, self.program_state, self.safety_status = 0.0, STOPPED, "NORMAL"
        self.registers, self.flange_from_tcp, self.force_bias = {}, np.eye(4), FORCE_BIAS
        self.path, self.sample_duration, self.velocity = [], 0.0, np.zeros(6)
        self.operation_id, self.is_executing = 0, False
        self.watchdog_frequency, self.last_input_time = None, time.monotonic()
        self.connections, self.moves, self.upload_count = [], [], 0
        self.abort_causes = []
        """The cause of each move that ended before its goal."""

    @property
    def is_moving(self):
        return bool(self.path) and self.program_state == PLAYING and not self.is_stalled

    def serve_dashboard(self, connection):
        while b"\n" in connection.buffer:
            line, _, connection.buffer = connection.buffer.partition(b"\n")
            replies = {
                "PolyscopeVersion": "URSoftware {}.{}.{}.{} (Nov 30 2023)".format(*self.version),
                "get serial number": "20235500001",
                "get robot model": "UR5",
                "safetystatus": f"Safetystatus: {self.safety_status}",
                "robotmode": "Robotmode: RUNNING",
                "is in remote control": "true",
                "running": f"Program running: {str(self.program_state == PLAYING).lower()}",
                "programState": f"{PROGRAM_STATES[self.program_state]} <unnamed>",
                "stop": "Stopped",
                **self.dashboard_overrides,
            }
            reply = replies.get(line.decode(), f"could not understand: '{line.decode()}'")
            if reply == "Stopped":
                self.stop_program("dashboard")
            connection.send(reply.encode() + b"\n")

    def serve_script(self, connection):
        if connection.buffer.startswith(b"def ") and connection.buffer.endswith(b"\nend\n"):
            self.stop_program("new program")
            connection.has_uploaded = True
            connection.buffer, self.upload_count, self.operation_id = b"", self.upload_count + 1, 0
            self.program_state, self.registers["output_int_register_0"] = PLAYING, READY

    def serve_rtde(self, connection):
        """A package consists of its size, a letter for its type and a body, all big-endian."""
        while len(connection.buffer) >= (size := max(int.from_bytes(connection.buffer[:2]), 3)):
            package, connection.buffer = connection.buffer[:size], connection.buffer[size:]
            package_type, body = package[2:3], package[3:]
            if package_type == b"U":
                # While it reconnects, ur-rtde can send data for a recipe that it has not yet set up.
                if body[0] <= len(connection.input_recipes):
                    self._write_inputs(connection.input_recipes[body[0] - 1], body[1:])
            elif package_type in b"OI":
                self._add_recipe(connection, package_type, body)
            elif package_type == b"v":
                _send_package(connection, package_type, struct.pack(">4I", *self.version))
            else:
                connection.is_streaming = {b"S": True, b"P": False}.get(package_type, connection.is_streaming)
                _send_package(connection, package_type, bytes([package_type != b"V" or body == b"\0\2"]))

    def publish_outputs(self):
        tcp, is_halted = self.world.flange @ self.flange_from_tcp, self.safety_status != "NORMAL"
        values = {
            **self.registers,
            "timestamp": self.clock,
            "runtime_state": self.program_state,
            "robot_status_bits": 1 | (self.program_state == PLAYING) << 1,
            "safety_status_bits": 1 << SAFETY_BITS[self.safety_status] | is_halted << 10,
            "actual_TCP_pose": [*tcp[:3, 3], *Rotation.from_matrix(tcp[:3, :3]).as_rotvec()],
            "actual_TCP_speed": self.velocity * self.is_moving,
            "actual_TCP_force": [*self.force_bias + np.array([0, 0, self.world.force]), 0, 0, 0],
            "output_int_register_2": self.operation_id % 128 << 24 | bool(self.path) << 15,
        }
        for connection in self.connections:
            if connection.is_streaming:
                fields = (
                    struct.pack(
                        ">" + STRUCT_FORMATS[FIELD_TYPES[name]], *np.ravel(values.get(name, 0)).tolist()
                    )
                    for name in connection.output_recipes[0]
                )
                _send_package(connection, b"U", b"\1" + b"".join(fields))

    def advance(self, max_step_count):
        """Step the world. Under a force, take one step only, as a real controller samples every 2 ms."""
        for _ in range(max_step_count):
            self.clock += self.sample_duration if self.is_moving else self.world.time_step
            self.world.step(self.path.pop() if self.is_moving else None)
            if self.world.force > 15:
                break

    def check_watchdog(self):
        if self.watchdog_frequency and time.monotonic() - self.last_input_time > 1 / self.watchdog_frequency:
            self.stop_program("watchdog")

    def pause_program(self, safety_status="NORMAL"):
        """Pause as the pendant or a safety stop does. The current move remains pending."""
        self.program_state, self.safety_status = PAUSED, safety_status

    def resume_program(self):
        """Clear the safety stop. A paused program continues its move."""
        self.safety_status = "NORMAL"
        if self.program_state == PAUSED:
            self.program_state = PLAYING

    def stop_program(self, cause):
        """End the program, which removes its watchdog."""
        self._abort_move(cause)
        self.program_state, self.watchdog_frequency, self.is_executing = STOPPED, None, False

    def _abort_move(self, cause):
        if self.path:
            self.abort_causes.append(cause)
        self.path = []

    def _add_recipe(self, connection, package_type, body):
        """An input belongs to the first client that requests it, until that client disconnects."""
        names = (body[8:] if package_type == b"O" else body).decode().rstrip(",").split(",")
        recipes = connection.output_recipes if package_type == b"O" else connection.input_recipes
        recipes.append(names)
        others = (other for other in self.connections if other is not connection)
        used = self.used_inputs.union(*(recipe for other in others for recipe in other.input_recipes))
        types = ["IN_USE" if name in used else FIELD_TYPES.get(name, "NOT_FOUND") for name in names]
        _send_package(connection, package_type, bytes([len(recipes)]) + ",".join(types).encode())

    def _write_inputs(self, names, body):
        self.last_input_time = time.monotonic()
        layout = ">" + "".join(STRUCT_FORMATS[FIELD_TYPES[name]] for name in names)
        self.registers.update(zip(names, struct.unpack_from(layout, body), strict=True))
        command = self.registers["input_int_register_0"]
        if self.program_state == PLAYING:
            if command and not self.is_executing:
                arguments = [self.registers.get(f"input_double_register_{index}", 0) for index in range(8)]
                self._execute_command(command, arguments)
            self.is_executing = bool(command) and self.program_state == PLAYING
            self.registers["output_int_register_0"] = DONE if command else READY

    def _execute_command(self, command, arguments):
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(arguments[3:6]).as_matrix(), arguments[:3]
        if command == MOVE_L:
            assert self.registers["input_int_register_1"] == 1, "a blocking move cannot be guarded"
            self._start_move(pose, speed=arguments[6])
        elif command == STOP_L:
            self._abort_move("stopl")
            self.operation_id += 1
        elif command == STOP_SCRIPT:
            self.stop_program("stop script")
        elif command == ZERO_FORCE:
            self.force_bias = np.array([0, 0, -self.world.force])
        elif command == SET_TCP:
            self.flange_from_tcp = pose
        elif command == SET_WATCHDOG:
            self.watchdog_frequency = arguments[0]
        else:
            assert command == WITHIN_LIMITS, f"command {command} is not implemented"
            self.registers["output_int_register_1"] = int(arguments[0] <= self.max_x)

    def _start_move(self, goal, speed):
        """Interpolate the TCP linearly. `speed` limits both its m/s and its rad/s."""
        self._abort_move("another move")
        start, tcp_from_flange = self.world.flange @ self.flange_from_tcp, np.linalg.inv(self.flange_from_tcp)
        self.operation_id += 1
        self.moves.append(
            Move(self.world.flange, goal @ tcp_from_flange, speed, bool(self.watchdog_frequency))
        )
        rotations = Rotation.from_matrix([start[:3, :3], goal[:3, :3]])
        translation, rotation = goal[:3, 3] - start[:3, 3], (rotations[1] * rotations[0].inv()).as_rotvec()
        duration = max(np.linalg.norm(translation), np.linalg.norm(rotation), 1e-9) / speed
        is_free = self.world.is_free(self.moves[-1].goal)
        sample_count = math.ceil(duration / (FREE_SPACE_STEP / speed if is_free else self.world.time_step))
        self.sample_duration, self.velocity = (
            duration / sample_count,
            np.append(translation, rotation) / duration,
        )
        fractions = np.linspace(1, 0, sample_count + 1)
        poses = np.tile(np.eye(4), (len(fractions), 1, 1))
        poses[:, :3, :3] = Slerp([0, 1], rotations)(fractions).as_matrix()
        poses[:, :3, 3] = start[:3, 3] + fractions[:, None] * translation
        self.path = list(poses @ tcp_from_flange)


def _send_package(connection, package_type, body):
    connection.send(struct.pack(">H", len(body) + 3) + package_type + body)
