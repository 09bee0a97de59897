"""Parsing a calibration file into nested dicts, whose leaves are float arrays and strings."""

import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from tokenize import TokenError
from typing import Any

import cv2
import numpy as np
import yaml

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats import autolab, realsense, ros, zed
from pushgrasp.perception.formats.fields import Document, insert_unique
from pushgrasp.perception.formats.text import parse_text

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
"""The limit after decompression and alias expansion, which can far exceed the file's size."""

_NESTED_YAML = re.compile(r"^(---\s*$|\w+: *\n +\w+:)", re.MULTILINE)
_MATRIX_KEYS = {"rows", "cols", "sizes", "dt", "type_id", "data"}
_READ_ERRORS = (OSError, ValueError, TypeError, EOFError, RecursionError, MemoryError, OverflowError)


def read_document(path: Path) -> Document:
    """Return the contents of `path`. Unnamed numbers have the key "", and list items "0", "1" and so on."""
    if not path.is_file():
        raise InputError("no such file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"the calibration file exceeds the limit of {MAX_BYTES:,} bytes")
    try:
        return convert_to_document(_parse_file(path))
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError("the file is not UTF-8 text") from error
    except (*_READ_ERRORS, yaml.YAMLError, zipfile.BadZipFile, zlib.error, TokenError) as error:
        raise InputError(f"the file cannot be read: {' '.join(str(error).split())}") from error


def convert_to_document(content: Any) -> Document:
    """Return a parser's output, `content`, as a `Document`."""
    normalized = _normalize_value(content, count())
    return normalized if isinstance(normalized, dict) else {"": normalized}


def _parse_file(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        return _load_numpy(path)
    if suffix == ".mat":
        return _load_matlab(path)
    text = path.read_text(encoding="utf-8-sig").strip()
    if suffix == ".json" or text.startswith("{"):
        return json.loads(text, object_pairs_hook=_build_record)
    if text.startswith("<"):
        return _parse_opencv(text)
    if suffix == ".tf":
        return autolab.parse_tf(text)
    if (
        document := zed.parse_conf(text)
        or realsense.parse_printed_intrinsics(text)
        or ros.parse_tf_echo(text)
    ):
        return document
    if text.startswith("%YAML:") or "!!opencv" in text:
        content = _parse_opencv(text if text.startswith("%") else f"%YAML:1.0\n{text}")
    elif suffix in (".yaml", ".yml", ".calib") or _NESTED_YAML.search(text):
        # Composing builds no objects, so a tag cannot run code. A ROS echo has one document per message.
        nodes = [node for node in yaml.compose_all(text, yaml.BaseLoader) if node.value]
        content = nodes[0] if len(nodes) == 1 else nodes
    else:
        return parse_text(text)
    # A comment may be the only statement of a pose's direction.
    comments = re.findall(r"(?:^| )#(.*)", text, re.MULTILINE)
    return {"": content, "#": "\n".join(comments)} if comments else content


def _load_numpy(path: Path) -> Any:
    with path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        if sum(member.file_size for member in stored.zip.infolist()) > 8 * MAX_VALUES:
            raise InputError(f"the file expands to more than the limit of {MAX_VALUES:,} values")
        return dict(stored)


def _load_matlab(path: Path) -> Any:
    import scipy.io

    try:
        # Data sets keep whole images beside the calibration.
        small_names = [name for name, shape, _ in scipy.io.whosmat(path) if math.prod(shape) < 1000]
        stored = scipy.io.loadmat(path, variable_names=small_names, simplify_cells=True)
    except (scipy.io.matlab.MatReadError, NotImplementedError, IndexError, TypeError) as error:
        raise InputError(
            f"the file cannot be read ({error}): in MATLAB, save matrices or toStruct(parameters), with -v7"
        ) from error
    return {name: value for name, value in stored.items() if not name.startswith("__")}


def _parse_opencv(text: str) -> Any:
    def convert_node(node: cv2.FileNode) -> Any:
        if node.isMap():
            return _build_record((name, convert_node(node.getNode(name))) for name in node.keys())  # noqa: SIM118
        if node.isSeq():
            return [convert_node(node.at(index)) for index in range(node.size())]
        return node.real() if node.isReal() or node.isInt() else node.string()

    try:
        storage = cv2.FileStorage(f"{text}\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return convert_node(storage.root())
    except (cv2.error, SystemError) as error:
        raise InputError(
            "the file cannot be read as OpenCV's YAML or XML: it is corrupt or truncated"
        ) from error


def _build_record(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for name, value in pairs:
        insert_unique(record, name, value)
    return record


def _normalize_value(value: Any, value_counter: Iterator[int]) -> Any:
    if next(value_counter) > MAX_VALUES:
        raise InputError(f"the file expands to more than the limit of {MAX_VALUES:,} values")
    if isinstance(value, yaml.MappingNode):
        value = _build_record((str(name.value), item) for name, item in value.value)
    elif isinstance(value, yaml.Node):
        value = value.value
    elif isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf":
            return value.astype(float)
        value = value.tolist()
    if isinstance(value, dict):
        record = {name: _normalize_value(item, value_counter) for name, item in value.items()}
        if isinstance(record.get("data"), np.ndarray) and record.keys() <= _MATRIX_KEYS:
            # OpenCV's and ROS's matrices, which are row-major.
            rows = int(record.get("rows", 1))
            return record["data"].reshape(rows, -1) if rows > 1 else record["data"]
        return record
    if isinstance(value, list | tuple):
        items = [_normalize_value(item, value_counter) for item in value]
        if all(isinstance(item, np.ndarray) and item.shape == items[0].shape for item in items):
            return np.array(items, float)
        return {str(index): item for index, item in enumerate(items)}
    text = str(value).strip()
    try:
        return np.array(float({"true": "1", "false": "0"}.get(text.lower(), text)))
    except ValueError:
        return "" if value is None else text
