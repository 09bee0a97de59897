"""An RG2 behind a Compute Box and a 2F-85 behind its URCap, which both move the simulator's fingers."""

import struct

import numpy as np


class Rg2:
    """Modbus TCP with the registers of OnRobot's Connectivity Guide, and the standard 4.5 mm pads."""

    TOOL_LENGTH = 0.223
    PAD_THICKNESS = 90
    """Of both pads together, in units of 0.1 mm."""
    TRIP_FAULT = 1 << 3

    def __init__(self, fingers, fault=0):
        """`fault` holds the safety bits of the status register."""
        self.fingers, self.registers, self.fault = fingers, {}, fault

    @staticmethod
    def compute_retraction(gap):
        """Interpolate users' measurements, independently of the driver's formula."""
        return np.interp(1000 * gap, (0, 20, 40, 60, 70, 80, 90, 101), (0, 1, 5, 11, 14, 20, 28, 39)) / 1000

    def serve(self, connection):
        while len(connection.buffer) >= (size := 6 + max(int.from_bytes(connection.buffer[4:6]), 6)):
            request, connection.buffer = connection.buffer[:size], connection.buffer[size:]
            device_id, function, address, count = struct.unpack_from(">BBHH", request, 6)
            if device_id != 65:
                response = None
            elif function == 3:
                response = self._read_registers(address, count)
            else:
                values = [count] if function == 6 else struct.unpack_from(f">{count}H", request, 13)
                response = request[8:12] if self._write_registers(address, values) else None
            # Exception code 2 is an illegal address.
            body = bytes([function | 0x80, 2]) if response is None else bytes([function]) + response
            connection.send(request[:4] + struct.pack(">HB", len(body) + 1, device_id) + body)

    def _read_registers(self, address, count):
        gap, is_moving, is_gripping = self.fingers.get_state()
        width = round(10_000 * gap)
        # The gripper detects a grip by its force, so pads that press on each other can count as one.
        status = is_moving | (is_gripping or (width == 0 and not is_moving)) << 1 | self.fault
        registers = {267: width + self.PAD_THICKNESS, 268: status, 275: width % 2**16}
        values = [registers.get(address + offset) for offset in range(count)]
        return None if None in values else struct.pack(f">B{count}H", 2 * count, *values)

    def _write_registers(self, address, values):
        self.registers |= dict(enumerate(values, address))
        if max(self.registers) > 2 or self.registers.get(0, 0) > 400 or self.registers.get(1, 0) > 1100:
            return False
        command = self.registers.pop(2, None)
        if command == 8:
            self.fingers.stop()
        elif command == 16 and not self.fingers.get_state().moving:
            self.fingers.start_motion(min(self.registers[1], 1100 - self.PAD_THICKNESS) / 10_000)
        return True


class Robotiq:
    """Lines of `GET NAME` and `SET NAME VALUE ...`, with the registers of Robotiq's manual."""

    TOOL_LENGTH = 0.011 + 0.1629
    """The coupling and the gripper."""
    TRIP_FAULT = 0x0E
    """Overcurrent."""

    def __init__(self, fingers, fault=0, is_active=True, is_encompassing=False):
        """With `is_encompassing`, the fingers wrap around a held object, past the pads' closed position."""
        self.fingers, self.fault, self.is_encompassing = fingers, fault, is_encompassing
        self.registers = {"POS": 0, "GTO": 0, "ACT": int(is_active)}

    @staticmethod
    def compute_retraction(gap):
        return np.interp(1000 * gap, (0, 20, 45, 65, 85), (0, 0, 2.5, 6.5, 13.5)) / 1000

    def serve(self, connection):
        while b"\n" in connection.buffer:
            line, _, connection.buffer = connection.buffer.partition(b"\n")
            verb, *tokens = line.decode().split()
            if verb == "SET":
                self._write_registers(dict(zip(tokens[::2], map(int, tokens[1::2]), strict=True)))
                connection.send(b"ack")
            else:
                connection.send(f"{tokens[0]} {self._read_registers()[tokens[0]]}\n".encode())

    def _read_registers(self):
        gap, is_moving, is_gripping = self.fingers.get_state()
        return {
            "STA": 3 * self.registers["ACT"],
            "FLT": self.fault,
            "PRE": self.registers["POS"],
            "POS": 232 if is_gripping and self.is_encompassing else max(round(228 * (1 - gap / 0.085)), 0),
            "OBJ": 0 if is_moving else 2 if is_gripping else 3,
        }

    def _write_registers(self, values):
        assert all(0 <= value <= 255 for value in values.values())
        if values.get("ACT", 0) > self.registers["ACT"]:
            self.fault = 0
        self.registers |= values
        if self.registers["GTO"] and self.registers["ACT"]:
            self.fingers.start_motion(0.085 * max(1 - self.registers["POS"] / 228, 0))
        else:
            self.fingers.stop()
