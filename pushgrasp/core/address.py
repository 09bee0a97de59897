"""Parsing of HOST:PORT network addresses."""

from urllib.parse import urlsplit

from pushgrasp.core.errors import InputError

COPPELIASIM_ADDRESS = "localhost:23000"


def split_address(address: str, service_name: str, default_port: int | None = None) -> tuple[str, int]:
    """Return the host and port of HOST:PORT, or of HOST if there is a `default_port`.

    `service_name` identifies the address in the error message.
    """
    location = address.strip()
    if default_port is not None and ":" not in location:
        location += f":{default_port}"
    try:
        parts = urlsplit(f"//{location}")
        if parts.hostname and parts.port and parts.netloc == location:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"the address of {service_name} must be HOST:PORT, got {address!r}")
