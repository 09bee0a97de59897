"""Parse JSON values into dataclasses."""

from pathlib import Path
from typing import Any

from pushgrasp.core.errors import InputError


def parse_record[Record](record_type: type[Record], values: Any, source: Path) -> Record:
    """Return the dataclass `record_type` built from `values`. Errors name the file `source` and the key."""
    import pydantic

    try:
        return pydantic.TypeAdapter(record_type).validate_python(values)
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(map(str, first_error["loc"])) or "content"
        raise InputError(f"{source}: {key_path}: {first_error['msg']}") from error
