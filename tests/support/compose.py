"""The project's compose files, run from a fresh copy of the repository on the private engine."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.docker import CACHE, STAND_IN
from support.processes import REPOSITORY, free_port, missing, require, running

CUDA_BASE = "nvcr.io/nvidia/l4t-cuda:12.6.11-runtime"
VERSIONS = ("oldest", "newest")


def program(version="newest"):
    """A Compose that .ci/run installs. For the newest, one on the PATH or Docker's plug-in will do."""
    if version == "oldest":
        return [require(f"{CACHE}/compose-oldest/bin/docker-compose")]
    standalone = shutil.which("docker-compose", path=f"{CACHE}/compose/bin:{os.environ['PATH']}")
    command = [standalone] if standalone else [require("docker"), "compose"]
    if subprocess.run([*command, "version"], capture_output=True, check=False).returncode:
        missing("Docker Compose is not installed")
    return command


def fresh_copy(folder):
    """What a clone would hold if everything were committed."""
    listing = [require("git"), "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=REPOSITORY, text=True).split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    return folder


def configuration(*overlays, version="newest", **settings):
    """The files as Compose understands them with only these settings. This needs no engine."""
    files = [f"--file={name}" for name in ("compose.yaml", *overlays)]
    command = [*program(version), *files, "--env-file=/dev/null", "--profile=*", "config", "--format=json"]
    return json.loads(subprocess.check_output(command, cwd=REPOSITORY, env=settings))


def services(*overlays, **settings):
    return configuration(*overlays, **settings)["services"]


def host_mounts(config, service):
    """A service's mounts of the host's files, by their paths on the host."""
    found = {}
    for mount in config["services"][service].get("volumes", []):
        volume = config["volumes"][mount["source"]] if mount["type"] == "volume" else None
        if mount["type"] == "bind":
            found[mount["source"]] = mount
        elif volume and "driver_opts" in volume:
            found[volume["driver_opts"]["device"]] = mount
    return found


def add_stand_ins(engine):
    """Give stand-ins the names that the compose files ask for, so that those files run unchanged."""
    for overlays in (), ("compose.demo.yaml",):
        engine.api.images.get(STAND_IN).tag(services(*overlays)["exporter"]["build"]["args"]["BASE_IMAGE"])
    empty_libraries = "RUN mkdir -p /usr/local/cuda/lib64 && cd /usr/local/cuda/lib64 && touch "
    engine.derive(CUDA_BASE, [empty_libraries + "libnvrtc.so.12 libnvrtc-builtins.so.12 libcublas.so.12"])
    like_the_official_image = [
        "COPY prometheus /bin/prometheus",
        "RUN mkdir /prometheus && chown nobody /prometheus",
        "USER nobody",
        "WORKDIR /prometheus",
    ]
    binary = {"prometheus": require("prometheus")}
    engine.derive(services()["prometheus"]["image"], like_the_official_image, binary)


class Project:
    """`docker compose` in `folder`, with every server on loopback and a free port."""

    def __init__(self, engine, folder, *overlays, version="newest", **settings):
        self.engine = engine
        self.program = program(version)
        self.folder = Path(folder)
        listen, port = f"127.0.0.1:{free_port()}", free_port()
        self.exporter_url = f"http://{listen}"
        self.prometheus_url = f"http://127.0.0.1:{port}"
        self.environment = {
            **engine.environment,
            "COMPOSE_FILE": ":".join(["compose.yaml", *map(str, overlays)]),
            "JETGAUGE_LISTEN": listen,
            "JETGAUGE_PROMETHEUS_PORT": str(port),
            "JETGAUGE_LOAD_PORT": str(free_port()),
            **settings,
        }

    def __call__(self, *arguments, check=True):
        done = subprocess.run(
            [*self.program, *arguments],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert not (check and done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
        return done

    @contextmanager
    def attached(self, *arguments):
        """Yield a function that gives what the command has printed so far."""
        with tempfile.NamedTemporaryFile() as log:
            options = {"cwd": self.folder, "env": self.environment, "stdin": subprocess.DEVNULL}
            with running([*self.program, *arguments], stdout=log, stderr=log, **options):
                try:
                    yield Path(log.name).read_text
                finally:
                    print(Path(log.name).read_text()[-5000:])  # shown if the test fails

    def container(self, service):
        return self.engine.api.containers.get(self("ps", "--all", "--quiet", service).stdout.strip())
