"""The `jtop` source: the host's jetson-stats service, for as long as its samples are fresh."""

from __future__ import annotations

import os
import stat
import time
from pathlib import Path
from typing import TYPE_CHECKING

from jetgauge.model.reading import Reading
from jetgauge.sources.jtop.figures import Translator
from jetgauge.sources.source import Source, SourceAbsentError, SourceError
from jetgauge.sources.tree import open_tree

if TYPE_CHECKING:
    from jetgauge.sources.jtop.client import JtopConnection

_FIRST_SAMPLE_SECONDS = 2.5
_MISMATCH_RETRY_SECONDS = 7.0  # each attempt makes the service sample for 3 s
_HUNG = "The jtop service has stopped delivering samples.", "Run `sudo systemctl restart jtop`."


class JtopSource(Source):
    def __init__(self, root: Path, interval_seconds: float = 1.0) -> None:
        self._tree = open_tree(root)
        self._socket = root / "run/jtop.sock"
        # The first client sets the pace for all. The service is unstable below 0.5 s.
        self._interval_seconds = min(max(interval_seconds, 0.5), 1.0)
        self._connection: JtopConnection | None = None
        self._connected_at: float | None = None
        self._translator = Translator(self._tree)

    def read(self) -> Reading:
        connection = self._connection
        if connection is None or (connection.problem and self._may_retry(connection)):
            connection = self._connect()
        if connection.problem:
            raise SourceError(*connection.problem)
        sample = connection.sample
        if sample is None:  # the attempt goes on, and ends when the service wakes or dies
            raise SourceError(*_HUNG)
        # The client repeats its last sample for ever. Only the uptime in it tells the age.
        if time.clock_gettime(time.CLOCK_BOOTTIME) - sample["uptime"] > 2 + max(sample["interval"], 1):
            self.close()  # a service that wakes up samples again only for a new client
            raise SourceError(*_HUNG)
        return self._translator.reading(sample)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _may_retry(self, connection: JtopConnection) -> bool:
        waited = time.monotonic() - (self._connected_at or 0)
        return waited >= (_MISMATCH_RETRY_SECONDS if connection.mismatched else 1)

    def _connect(self) -> JtopConnection:
        self._check_socket()
        try:
            from jetgauge.sources.jtop.client import JtopConnection
        except ImportError as error:
            raise SourceError(f"Cannot import jetson-stats ({error}).", "Reinstall it with pip.") from error
        self._connected_at = time.monotonic()
        self._translator = Translator(self._tree)
        self._connection = JtopConnection(self._socket, self._interval_seconds)
        self._connection.settled.wait(_FIRST_SAMPLE_SECONDS)
        return self._connection

    def _check_socket(self) -> None:
        try:
            status = self._socket.stat()
        except OSError as error:
            kind = SourceAbsentError if self._connected_at is None else SourceError
            raise kind(
                f"The jtop service is not running: there is no {self._socket}.",
                "Start it with "
                "`sudo systemctl start jtop`, or use `--source kernel`, which needs no service.",
            ) from error
        if not stat.S_ISSOCK(status.st_mode):
            raise SourceError(
                f"{self._socket} is not a socket.",
                "Docker makes a folder there if a container that mounts it "
                "starts before jtop. Run `sudo systemctl restart jtop`, then restart the container.",
            )
        if status.st_uid not in (0, os.geteuid()):  # what comes from it is unpickled, which can run code
            raise SourceError(f"{self._socket} does not belong to root, so it is not jtop's.", "Remove it.")
        if not os.access(self._socket, os.W_OK):
            raise SourceError(
                f"This user may not open {self._socket}.",
                "Run `sudo usermod -aG jtop $USER` and log in again, "
                "or use `--source kernel`, which needs no service.",
            )
