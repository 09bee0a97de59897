"""Parsing the XML of URDF and MJCF files."""

import codecs
import re
from pathlib import Path
from xml.etree import ElementTree

from pushgrasp.core.errors import InputError
from pushgrasp.scenes.loaders.model import MAX_XML_BYTES, check_file

_DECLARED_VERSION = re.compile(rb"""\A\s*<\?xml\s+version\s*=\s*["'][\d.]*["']""")


def parse_xml(path: Path, kind: str) -> ElementTree.Element:
    """Return the root element of `path`, decoded as it declares. `kind` names the format in errors."""
    check_file(path, MAX_XML_BYTES, kind)
    try:
        # Most of PyBullet's assets declare version 0.0, which Expat rejects.
        content = _DECLARED_VERSION.sub(
            b'<?xml version="1.0"', path.read_bytes().removeprefix(codecs.BOM_UTF8)
        )
        return ElementTree.fromstring(content)
    except (OSError, LookupError, ValueError, ElementTree.ParseError) as error:
        raise InputError(f"{path}: not a readable {kind} file ({error})") from None
