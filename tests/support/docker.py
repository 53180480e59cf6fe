"""A real, private Docker engine, and stand-ins for the images that live in registries."""

import fcntl
import os
import shutil
import ssl
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import docker
import psutil
import pytest

from support.processes import missing, require, running, wait_for

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jetgauge-tests"
STAND_IN = "jetgauge-stand-in"


class Engine:
    """`api` is the SDK's client, and `environment` points any other client at this engine."""

    def __init__(self, folder):
        self.host = f"unix://{folder}/docker.sock"
        self.pid = Path(folder, "pid").read_text().strip()
        ours = ("DOCKER_", "COMPOSE_", "JETGAUGE_", "JETPACK")
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.environment.update(DOCKER_HOST=self.host, DOCKER_CONFIG=f"{folder}/client", DOCKER_BUILDKIT="0")
        self.api = docker.DockerClient(self.host, version="1.41", timeout=300)

    def among_its_mounts(self, *command):
        """Run a command in the engine's mount namespace. What it mounts, this machine does not see."""
        subprocess.run([require("nsenter"), "--mount", f"--target={self.pid}", *command], check=True)

    def has_image(self, name):
        return bool(self.api.images.list(name))

    def derive(self, tag, steps, files=None, base=STAND_IN):
        """Build `tag` on a base. `files` maps names in the build context to their sources."""
        with tempfile.TemporaryDirectory() as context:
            for name, source in (files or {}).items():
                shutil.copy(source, Path(context, name))
            Path(context, "Dockerfile").write_text("\n".join([f"FROM {base}", *steps]))
            return self.api.images.build(path=context, tag=tag, network_mode="host", forcerm=True)[0]

    def remove_containers_and_volumes(self):
        for container in self.api.containers.list(all=True, ignore_removed=True):
            container.remove(force=True, v=True)
        for volume in self.api.volumes.list():  # pruning would spare those that have options
            volume.remove()


@contextmanager
def _daemon(data_root, folder, nvidia, namespaces=()):
    """It changes nothing in the machine's network.

    Its `nvidia` runtime is plain runc under that name: containers that ask for it start, and find no GPU.
    """
    dockerd = require("dockerd")
    if os.geteuid() != 0:
        missing("a private Docker engine needs root")
    Path(folder, "daemon.json").write_text("{}")
    command = [
        *(require("unshare"), "--mount", "--propagation=slave", *namespaces, dockerd),
        f"--config-file={folder}/daemon.json",
        f"--data-root={data_root}",
        f"--exec-root={folder}/run",
        f"--pidfile={folder}/pid",
        f"--host=unix://{folder}/docker.sock",
        *("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"),
        *([f"--add-runtime=nvidia={require('runc')}"] if nvidia else []),
    ]
    log = Path(folder, "log")
    with log.open("w") as output, running(command, stdout=output, stderr=output) as daemon:
        wait_for(lambda: daemon.poll() is not None or "API listen on" in log.read_text(), 90, "dockerd")
        if daemon.poll() is not None:
            missing(f"dockerd cannot run here: {log.read_text()[-500:]}")
        yield daemon


@contextmanager
def engine(data_root, *, nvidia=True):
    """A running engine, with no container."""
    # The folder's name is short, for the sockets' sake.
    with tempfile.TemporaryDirectory(prefix="engine-") as folder, _daemon(data_root, folder, nvidia):
        started = Engine(folder)
        started.remove_containers_and_volumes()  # those of a test run that was killed
        try:
            yield started
        finally:
            started.remove_containers_and_volumes()
            started.api.close()


class Machine:
    """A further engine with the cached one's images, and processes of its own, which a power cut ends."""

    def __init__(self):
        self._stack, self._power = ExitStack(), ExitStack()
        self._folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="engine-"))
        self._data = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="machine-", dir=CACHE))
        subprocess.run(["cp", "--archive", CACHE / "engine/image", self._data], check=True)
        subprocess.run(["cp", "--archive", "--link", CACHE / "engine/overlay2", self._data], check=True)

    def boot(self):
        namespaces = ("--pid", "--fork", "--kill-child", "--mount-proc")
        daemon = self._power.enter_context(_daemon(self._data, self._folder, True, namespaces))
        (self._first_process,) = psutil.Process(daemon.pid).children()
        self.engine = Engine(self._folder)
        self.engine.pid = self._first_process.pid
        self._power.callback(self.engine.api.close)
        self._power.callback(daemon.wait)
        self._power.callback(self._first_process.kill)
        return self

    def cut_the_power(self):
        self._power.close()
        shutil.rmtree(Path(self._folder, "run"), ignore_errors=True)
        Path(self._folder, "pid").unlink(missing_ok=True)

    def close(self):
        with self._stack:
            self.engine.remove_containers_and_volumes()  # or their cgroups would stay
            self.cut_the_power()


@contextmanager
def cached_engine():
    """An engine that holds the stand-in base and keeps its image layers from one test run to the next."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "engine.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with engine(CACHE / "engine") as started:
            if not started.has_image(STAND_IN):
                _import_stand_in(started)
            yield started
            started.remove_containers_and_volumes()
            started.api.images.prune()  # the layers of earlier versions of the source


def _import_stand_in(started):
    """Debian with Python, which trusts the certificate authorities that this machine's pip trusts."""
    authorities = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "base.tar")
        hook = f"--customize-hook=upload {authorities} /etc/pip-authorities.pem"
        debian(archive, "--variant=minbase", "--include=python3,python3-venv,ca-certificates", hook)
        changes = ["ENV PIP_CERT=/etc/pip-authorities.pem"]
        started.api.api.import_image_from_file(str(archive), STAND_IN, changes=changes)


def debian(target, *options):
    """Make a Debian 12 system in an archive or a folder."""
    made = subprocess.run(
        [require("mmdebstrap"), *options, "bookworm", target], capture_output=True, text=True, check=False
    )
    if made.returncode:
        pytest.fail(f"mmdebstrap failed: {made.stderr[-2000:]}")
