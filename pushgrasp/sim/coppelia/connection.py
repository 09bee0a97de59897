"""CoppeliaSim's `sim` namespace over the makers' client, with a timeout on every call."""

import functools
import time
from typing import Any

import numpy as np
import zmq
from coppeliasim_zmqremoteapi_client import RemoteAPIClient

from pushgrasp.core.address import split_address
from pushgrasp.core.errors import BackendError

CONNECT_TIMEOUT, CALL_TIMEOUT = 2.0, 7.0
"""Seconds."""
VERSION_NOTE = "pushgrasp is written for CoppeliaSim 4.10"


class _Client(RemoteAPIClient):
    """One deadline covers a whole call, as the server may answer "wait" indefinitely."""

    deadline = 0.0

    def _recv(self) -> Any:
        remaining = self.deadline - time.monotonic()
        if not self.socket.poll(max(int(1000 * remaining), 0)):
            raise TimeoutError
        reply = super()._recv()
        if "func" in reply and remaining <= 0:
            raise TimeoutError
        # For any other name the client would run the function of that name in the user's script.
        if reply.get("func") not in (None, "_*wait*_", "_*repeat*_"):
            raise ValueError(f"it asked to run {reply['func']!r}")
        return reply


class RemoteSim:
    """`sim.name` is CoppeliaSim's function or constant of that name. Arguments may be NumPy's."""

    def __init__(self, address: str) -> None:
        self.address, self.is_disconnected = address, False
        self._client = _Client(*split_address(address, "CoppeliaSim"), verbose=0)
        # Otherwise an undelivered request would hang the process at exit.
        self._client.socket.setsockopt(zmq.LINGER, 0)
        self._client.socket.setsockopt(zmq.SNDTIMEO, int(1000 * CALL_TIMEOUT))
        try:
            self._call("sim.getSimulationState", timeout=CONNECT_TIMEOUT)
            self._call("zmqRemoteApi.require", "sim")
            self._names = self._call("zmqRemoteApi.info", "sim")
        except BackendError as error:
            self.disconnect()
            cause = (
                "start it, or give its address with --coppeliasim HOST:PORT"
                if self.is_disconnected
                else error
            )
            raise BackendError(f"no CoppeliaSim answers at {address}: {cause}") from error

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._names:
            raise BackendError(f"the CoppeliaSim at {self.address} has no sim.{name}; {VERSION_NOTE}")
        setattr(self, name, self._names[name].get("const", functools.partial(self._call, f"sim.{name}")))
        return getattr(self, name)

    def disconnect(self) -> None:
        self._client.socket.close()

    def _call(self, function: str, *arguments: Any, timeout: float | None = None) -> Any:
        if self.is_disconnected:
            raise BackendError(f"CoppeliaSim at {self.address} has stopped answering")
        timeout = timeout or CALL_TIMEOUT
        self._client.deadline = time.monotonic() + timeout
        serializable_arguments = [
            argument.tolist() if isinstance(argument, np.ndarray | np.generic) else argument
            for argument in arguments
        ]
        try:
            return self._client.call(function, serializable_arguments)
        except (TimeoutError, zmq.ZMQError) as error:
            self.is_disconnected = True
            raise BackendError(
                f"CoppeliaSim at {self.address} has stopped answering: {function} took over {timeout:.0f} s"
            ) from error
        # The client raises the server's errors as plain `Exception`s.
        except Exception as error:
            message = str(error).replace("_=NL=_", " ").replace("_=TB=_", " ")
            raise BackendError(f"CoppeliaSim refused {function}: {message} ({VERSION_NOTE})") from error
