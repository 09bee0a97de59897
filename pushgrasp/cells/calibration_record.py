"""The keys that `calibrate` stores beside a camera's pose: its provenance and its depth correction."""

import json
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

from pushgrasp.cells.toml_section import is_finite_number
from pushgrasp.core.depth_correction import DepthCorrection
from pushgrasp.core.errors import InputError


class CalibrationRecord(NamedTuple):
    """The defaults describe a pose file that another tool wrote."""

    is_simulated: bool = False
    depth_correction: DepthCorrection | None = None


def read_calibration_record(path: Path) -> CalibrationRecord:
    """Return the record in the pose file at `path`. Only a JSON object can contain one."""
    try:
        document = json.loads(path.read_bytes())
    except ValueError, RecursionError:
        return CalibrationRecord()
    if not isinstance(document, dict):
        return CalibrationRecord()
    terms = document.get("depth_correction")
    return CalibrationRecord(
        bool(document.get("simulated")), None if terms is None else _parse_depth_correction(terms, path)
    )


def _parse_depth_correction(terms: object, path: Path) -> DepthCorrection:
    names = [field.name for field in fields(DepthCorrection)]
    if isinstance(terms, dict) and terms.keys() == set(names) and all(map(is_finite_number, terms.values())):
        correction = DepthCorrection(**terms)
        if all(abs(terms[name] - getattr(DepthCorrection(), name)) < 0.5 for name in names):
            return correction
    raise InputError(
        f"{path}: depth_correction must have the numbers {', '.join(names)}, "
        f"with scale near 1 and slopes near 0, got {str(terms)[:200]}"
    )
