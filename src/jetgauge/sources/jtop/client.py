"""One connection to the jtop service, through jetson-stats' own client, with that client's traps closed.

Only this module imports jetson-stats, and it is imported only where the service's socket exists.
The traps have no public remedy, so `_Client` overrides private members, and refuses a release without them.
"""

from __future__ import annotations

import multiprocessing
import os
import queue
import threading
import time
from contextlib import suppress
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any, Dict

_start_method = multiprocessing.get_start_method(allow_none=True)
import jtop  # noqa: E402

multiprocessing.set_start_method(_start_method, force=True)  # importing 7.x forces it to fork

_TOO_OLD_OR_NOT_ON_PYPI = ("3.", "4.0.", "4.1.", "4.2.", "7.0.", "7.1.", "unknown")
_OVERRIDDEN = ("_load_jetson_libraries", "_get_configuration")

Sample = Dict[str, Any]  # the client's properties, by their names, as plain data


class _UnknownClientError(Exception):
    """The installed jetson-stats is built otherwise than the releases that we know."""


class _Client(jtop.jtop):  # type: ignore[misc]  # jetson-stats has no type annotations
    service_version = ""

    def __init__(self, socket_path: Path, interval_seconds: float) -> None:
        if not all(hasattr(jtop.jtop, name) for name in _OVERRIDDEN):
            raise _UnknownClientError
        super().__init__(interval=interval_seconds)
        if not isinstance(getattr(self, "_broadcaster", None), BaseManager):
            raise _UnknownClientError
        self._broadcaster._address = str(socket_path)  # the library has no setting for it

    def _load_jetson_libraries(self) -> None:
        """Skip the software inventory: it runs dpkg, loads TensorRT and wakes the GPU with vulkaninfo."""

    def _get_configuration(self) -> Any:
        """Ask once. The stock client asks in a tight loop, and a spare reply keeps the service spinning."""
        # Otherwise each proxy says goodbye when it is freed, and waits for ever if the service hangs.
        self._broadcaster._state.value = self._broadcaster._state.SHUTDOWN
        request = {"interval": self.interval_user}
        self._controller.put(request)
        while True:
            try:
                message = self._controller.get(timeout=3)
            except queue.Empty:  # all clients share the queue, and another took the request or the reply
                message = request
            if "init" in message:
                self.service_version = message["init"].get("version", "unknown")
                return message["init"]
            if message:
                self._controller.put(message)
                time.sleep(0.1)


class JtopConnection:
    """Connects in a thread of its own: the library may block for ever, and cannot reconnect in one thread."""

    def __init__(self, socket_path: Path, interval_seconds: float) -> None:
        self.sample: Sample | None = None
        self.problem: tuple[str, str] | None = None  # its cause and its fix
        self.mismatched = False
        self.settled = threading.Event()  # it has a sample, or has failed
        self._closed = False
        threading.Thread(target=self._run, args=(socket_path, interval_seconds), daemon=True).start()

    def close(self) -> None:
        self._closed = True

    def _run(self, socket_path: Path, interval_seconds: float) -> None:
        client = None
        try:
            client = _Client(socket_path, interval_seconds)
            client.attach(self._keep)
            client.start()
            client.join()
            client.ok(spin=True)  # raises whatever ended the client's thread
        except (_UnknownClientError, AttributeError):
            self.mismatched = True
            self.problem = (
                f"jetgauge cannot work with jetson-stats {jtop.__version__}; it is tested with 4.3 and 7.2.",
                "Use `--source kernel`, which needs no service, or upgrade jetgauge.",
            )
        except Exception as error:  # the library lets through anything that a socket or pickle can raise
            self.mismatched = "Mismatch version" in str(error)
            if client is not None and self.mismatched:
                self.problem = _mismatch_advice(client.service_version)
            else:
                cause = str(error).partition("\n")[0].partition(" Please run")[0] or type(error).__name__
                self.problem = (
                    f"No connection to the jtop service at {socket_path} ({cause.rstrip('.')}).",
                    "Run `sudo systemctl restart jtop`.",
                )
        finally:
            self.settled.set()

    def _keep(self, client: _Client) -> None:
        if self._closed:
            client.close()
            return
        sample = {
            "version": client.service_version,
            "interval": client.interval,
            "uptime": client.uptime.total_seconds(),
            "board": client.board,
            "gpu": dict(client.gpu.items()),
            "cpu": client.cpu,
            "memory": dict(client.memory.items()),
            "temperature": client.temperature,
            "power": client.power,
            "fan": dict(client.fan.items()),
            "engine": client.engine,
            "processes": client.processes,
            "jetson_clocks": None if client.jetson_clocks is None else bool(client.jetson_clocks),
        }
        with suppress(AttributeError, TypeError):  # no nvpmodel, or it printed no mode
            sample["nvpmodel"] = client.nvpmodel.name
        self.sample = sample
        self.settled.set()


def _mismatch_advice(service: str) -> tuple[str, str]:
    if service.startswith(_TOO_OLD_OR_NOT_ON_PYPI):
        fix = f"On the host, run `sudo pip3 install jetson-stats=={jtop.__version__}` and restart the service"
    elif os.environ.get("JETGAUGE_IN_CONTAINER"):
        fix = f"Put JETSON_STATS_VERSION={service} in .env, and run `docker compose up` again with `--build`"
    else:
        fix = f"Run `pip install jetson-stats=={service}` in jetgauge's environment, and restart jetgauge"
    return f"The jtop service is version {service}, but the client is {jtop.__version__}.", f"{fix}."
