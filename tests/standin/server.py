"""The remote API's wire protocol, version 2: CBOR over a ZeroMQ reply socket, on loopback."""

import argparse
import os
import signal
import sys
from pathlib import Path

import cbor
import pydantic
import zmq

from standin.api import CONSTANTS, Api
from standin.engine import Engine


class Server:
    def __init__(self, api, options):
        validate = pydantic.validate_call(config=pydantic.ConfigDict(strict=True))
        functions = {name: validate(getattr(api, name)) for name in vars(Api) if not name.startswith("_")}
        info = {name: {"func": {}} for name in functions} | {
            name: {"const": value} for name, value in CONSTANTS.items()
        }
        self._functions = {f"sim.{name}": function for name, function in functions.items()}
        self._functions |= {"zmqRemoteApi.require": lambda name: None, "zmqRemoteApi.info": {"sim": info}.get}
        self._options, self._known_clients, self._waiting_clients, self._start_count, self._step_count = (
            options,
            set(),
            set(),
            0,
            0,
        )

    def handle_request(self, request):
        client, name = request["uuid"], request["func"]
        if request["argsL"] != len(request["args"]) or (
            client not in self._known_clients and request.get("ver") != 2
        ):
            return {"err": "not protocol version 2"}
        self._known_clients.add(client)
        if client in self._waiting_clients:
            if name != "_*executed*_":
                return {"err": f"{name} in the middle of a step"}
            if self._options.never_step:
                return {"func": "_*wait*_", "args": []}
            self._waiting_clients.remove(client)
            return {"ret": []}
        if name not in self._functions:
            return {"err": f"No such function: {name}"}
        try:
            result = self._functions[name](*request["args"])
        except ValueError as error:
            return {"err": f"in {name}: {error}".replace("\n", "_=NL=_")}
        if name == "sim.startSimulation":
            self._start_count, self._step_count = self._start_count + 1, 0
        if name == "sim.step":
            self._step_count += 1
            if (self._start_count, self._step_count) == (self._options.die_in_run, 30):
                os.kill(os.getpid(), signal.SIGKILL)
            self._waiting_clients.add(client)
            return {"func": "_*wait*_", "args": []}
        return {"ret": [] if result is None else list(result) if isinstance(result, tuple) else [result]}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "--die-in-run", type=int, help="exit by SIGKILL 30 steps into the simulation with this number"
    )
    parser.add_argument("--never-step", action="store_true", help="answer a step with 'wait' indefinitely")
    parser.add_argument("--stroke", type=float, default=0.101)
    parser.add_argument("--temporary-directory", type=Path, required=True)
    options, parent = parser.parse_args(), os.getppid()
    server = Server(Api(Engine(options.temporary_directory), options.stroke), options)
    socket = zmq.Context().socket(zmq.REP)
    print(socket.bind_to_random_port("tcp://127.0.0.1"), flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while os.getppid() == parent:
        if socket.poll(1000):
            socket.send(cbor.dumps(server.handle_request(cbor.loads(socket.recv()))))


if __name__ == "__main__":
    main()
