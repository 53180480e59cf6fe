"""A real sshd on loopback with keys of its own, in front of a Docker engine, and a network that can fail."""

import os
import select
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

from support.processes import free_port, require, running, wait_for


class Keys:
    """`environment` gives a process an `ssh` that knows only these keys, and what is added to `config`."""

    def __init__(self, folder):
        self.folder, self.config = folder, folder / "config"
        for name in ("host", "user"):
            subprocess.run(
                [require("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", folder / name], check=True
            )
        (folder / "known").write_text(f"board {(folder / 'host.pub').read_text()}")
        self.config.write_text("")
        (folder / "defaults").write_text(
            f"Include {self.config}\nIdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known\nHostKeyAlias board\nKexAlgorithms curve25519-sha256\n"
        )
        (folder / "bin").mkdir()
        (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {require("ssh")} -F {folder}/defaults "$@"\n')
        (folder / "bin/ssh").chmod(0o755)
        self.environment = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}

    @contextmanager
    def sshd(self, docker_host, *settings):
        """Yield its port. The only command that it runs is the one that reaches this engine."""
        port = free_port()
        config = self.folder / f"sshd-{port}"
        lines = [
            *settings,
            f"ListenAddress 127.0.0.1:{port}",
            f"HostKey {self.folder}/host",
            f"AuthorizedKeysFile {self.folder}/user.pub",
            *("StrictModes no", "UsePAM no", "PasswordAuthentication no", "PidFile none", "LogLevel ERROR"),
            f'ForceCommand [ "$SSH_ORIGINAL_COMMAND" = "docker system dial-stdio" ] && '
            f"exec {require('docker')} --host {docker_host} system dial-stdio",
        ]
        config.write_text("\n".join(lines) + "\n")
        start = f"mount -t tmpfs none /run && mkdir /run/sshd && exec {require('sshd')} -De -f {config}"
        with running([require("unshare"), "--mount", "sh", "-c", start]):
            wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, what="sshd")
            yield port


class Cable:
    """Passes `port` on to another. While `is_silent` nothing gets through, as when a board loses power."""

    def __init__(self, to_port):
        self._to_port, self._ends, self.is_silent = to_port, [], False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self):
        """End the connections that there are."""
        for end in list(self._ends):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                ends = near, socket.create_connection(("127.0.0.1", self._to_port))
                self._ends += ends
                threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, near, far):
        with near, far, suppress(OSError):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                if not self.is_silent:
                    (far if source is near else near).sendall(data)
            while self.is_silent and near.recv(1 << 16):  # nor does the far end's closing
                pass
