"""The stand-ins' process, which serves the devices' sockets in front of a simulated cell."""

import contextlib
import secrets
import selectors
import socket
import time

import numpy as np

from robot_standin.controller import PROGRAM_STATES, SAFETY_BITS, Controller
from robot_standin.world import FAULT_HEIGHT, World

PORTS = {"dashboard": 29999, "script": 30003, "rtde": 30004, "2f85": 63352, "rg2": 0}
GRIPPER_SERVICES = ("rg2", "2f85")
PUBLISH_INTERVAL = 0.01


def bind_ports():
    """Return a free loopback host and its sockets by service. The port numbers cannot be chosen."""
    random_hosts = [f"127.{1 + secrets.randbelow(254)}.0.{1 + secrets.randbelow(254)}" for _ in range(9)]
    for host in [*random_hosts, "127.0.0.1"]:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            sockets = {service: stack.enter_context(socket.socket()) for service in PORTS}
            for service, listener in sockets.items():
                listener.bind((host, PORTS[service]))
            stack.pop_all()
            return host, sockets
    raise OSError("no loopback address has the controller's ports free")


class Connection:
    def __init__(self, service, client_socket):
        self.service, self.socket, self.buffer = service, client_socket, b""
        self.input_recipes, self.output_recipes, self.is_streaming = [], [], False
        self.has_uploaded = False
        client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, data):
        with contextlib.suppress(OSError):
            self.socket.send(data, socket.MSG_DONTWAIT)


class Server:
    """Serves the sockets, and the calls of its public methods that arrive through `pipe`."""

    def __init__(self, pipe):
        self.selector, self.connections, self.world = selectors.DefaultSelector(), [], None
        host, sockets = bind_ports()
        for service, listener in sockets.items():
            listener.listen()
            self.selector.register(listener, selectors.EVENT_READ, service)
        self.selector.register(pipe, selectors.EVENT_READ)
        pipe.send((host, sockets["rg2"].getsockname()[1]))
        self.publish_time, self.published_handshake = 0.0, None
        with contextlib.suppress(EOFError):
            while True:
                self._handle_events(pipe)

    def reset(self, cell, fault=None, controller_options=None, **world_options):
        """Start a new `World` and `Controller`. `fault` is injected during the first descent."""
        for connection in list(self.connections):
            self._close_connection(connection)
        if self.world:
            self.world.rig.close()
        self.world = World(cell, **world_options)
        self.controller = Controller(self.world, **controller_options or {})
        self.controller.connections = self.connections
        self.scheduled_fault, self.active_fault = fault, None
        # The first image may compile the renderer, which takes longer than ur-rtde's timeouts.
        self.world.capture_images()

    def poll_camera(self):
        """Return the camera's images, or None if they are unchanged or occluded, and the active fault."""
        world = self.world
        is_occluded = world.rig.arm.is_physics_enabled and world.cell.workspace.contains(
            world.tip_pose[:2, 3]
        )
        if not world.has_changed or self.controller.path or is_occluded:
            return None, self.active_fault
        world.has_changed = False
        return world.capture_images(), self.active_fault

    def shift_objects(self, distance):
        """Translate every object by `distance` meters along y."""
        self.world.simulator.set_poses(self.world.simulator.poses() + np.array([0, distance, 0, 0, 0, 0, 0]))
        self.world.has_changed = True

    def close_control_connection(self):
        """Close the RTDE connection that writes inputs. The client may reconnect."""
        (connection,) = [connection for connection in self.connections if connection.input_recipes]
        self._close_connection(connection)

    def resume_program(self):
        self.controller.resume_program()

    def get_status(self):
        world, controller = self.world, self.controller
        target = world.simulator.poses()[world.task.target, :3]
        return {
            "has_pending_move": bool(controller.path),
            "program_state": PROGRAM_STATES[controller.program_state],
            "upload_count": controller.upload_count,
            "is_uploader_connected": any(connection.has_uploaded for connection in self.connections),
            "moves": controller.moves,
            "abort_causes": controller.abort_causes,
            "tip_pose": world.tip_pose,
            "gap": world.rig.gripper.get_state().gap,
            "target_position": target,
            "object_positions": world.simulator.poses()[:, :3],
            "is_target_discarded": np.linalg.norm(target[:2] - world.cell.discard) < 0.15,
            "closing_heights": world.closing_heights,
        }

    def _handle_events(self, pipe):
        has_rtde_input = False
        for key, _ in self.selector.select(PUBLISH_INTERVAL if self.connections else 0.1):
            if key.fileobj is pipe:
                name, arguments, options = pipe.recv()
                pipe.send(getattr(self, name)(*arguments, **options))
            elif isinstance(key.data, str):
                self._accept_connection(key.data, key.fileobj.accept()[0])
            elif key.data in self.connections:
                has_rtde_input |= self._read_connection(key.data)
        if self.world is not None:
            self._advance_controller(has_rtde_input)

    def _advance_controller(self, has_rtde_input):
        controller, world = self.controller, self.world
        is_busy = bool(controller.path) or world.rig.gripper.get_state().moving
        if self.scheduled_fault and controller.path and world.tip_pose[2, 3] < FAULT_HEIGHT:
            self._inject_fault()
        # Otherwise the watchdog is disabled, so that a test shows that the client itself stopped the arm.
        if self.active_fault in ("cable cut", "connection closed", "process killed"):
            controller.check_watchdog()
        is_due = time.monotonic() - self.publish_time > PUBLISH_INTERVAL
        is_client_paced = is_busy and any(connection.input_recipes for connection in self.connections)
        if self.active_fault or not (has_rtde_input if is_client_paced else is_due):
            # After a fault the move remains pending, however long the client takes to react.
            controller.clock += PUBLISH_INTERVAL * is_due
        else:
            controller.advance(24 if is_busy else 6)
        handshake = controller.registers.get("output_int_register_0")
        has_advanced = has_rtde_input and is_busy and not self.active_fault
        if self.active_fault != "cable cut" and (
            is_due or has_advanced or handshake != self.published_handshake
        ):
            self.publish_time, self.published_handshake = time.monotonic(), handshake
            controller.publish_outputs()

    def _inject_fault(self):
        self.active_fault, self.scheduled_fault = self.scheduled_fault, None
        if self.active_fault in SAFETY_BITS:
            self.controller.pause_program(self.active_fault)
        elif self.active_fault == "pendant pause":
            self.controller.pause_program()
        elif self.active_fault == "gripper fault":
            self.world.gripper.fault = self.world.gripper.TRIP_FAULT
        for connection in list(self.connections):
            if self._is_unavailable(connection.service):
                self._close_connection(connection)

    def _is_unavailable(self, service):
        return self.active_fault == ("gripper lost" if service in GRIPPER_SERVICES else "connection closed")

    def _accept_connection(self, service, client_socket):
        connection = Connection(service, client_socket)
        self.connections.append(connection)
        self.selector.register(client_socket, selectors.EVENT_READ, connection)
        if self._is_unavailable(service):
            self._close_connection(connection)
        elif service == "dashboard" and self.active_fault != "cable cut":
            connection.send(b"Connected: Universal Robots Dashboard Server\n")

    def _read_connection(self, connection):
        """Serve the available data. Return whether it was for RTDE."""
        data = b""
        with contextlib.suppress(OSError):
            data = connection.socket.recv(1 << 16)
        if not data:
            self._close_connection(connection)
        elif connection.service in GRIPPER_SERVICES:
            connection.buffer += data
            self.world.gripper.serve(connection)
        elif self.active_fault != "cable cut":
            connection.buffer += data
            getattr(self.controller, f"serve_{connection.service}")(connection)
        return connection.service == "rtde" and bool(data)

    def _close_connection(self, connection):
        self.connections.remove(connection)
        self.selector.unregister(connection.socket)
        connection.socket.close()
