"""The length units of mesh files. Light to import, as the command line's options use it."""

from typing import Literal

ObjectUnit = Literal["m", "cm", "mm"]
METERS_PER_UNIT: dict[str, float] = {"m": 1.0, "cm": 0.01, "mm": 0.001}
