"""Making a job's container and running it."""

from __future__ import annotations

import io
import os
import re
import secrets
import signal
import tarfile
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, ContextManager, Iterator, Sequence

from docker import DockerClient
from docker.errors import APIError, ImageNotFound
from docker.models.containers import Container
from docker.types import LogConfig, Mount

from jetgauge.diagnosis.doctor import runtime_finding
from jetgauge.loadgen.jobs import LABEL, Streams, copy_logs, wait
from jetgauge.sampling.choice import EXPORTER_VARIABLE
from jetgauge.support.errors import JetgaugeError

Forwarding = Callable[[Callable[[int], None]], ContextManager[object]]  # calls that for each signal

_PROFILE_FOLDER = "/job"
# The engine closes a job's standard input when its client's connection ends, however that came about.
_STOP_AT_END_OF_INPUT = 'exec 3<&0; (cat <&3 >/dev/null; kill -TERM $$) & exec "$@" </dev/null'


@dataclass(frozen=True)
class JobOrder:
    profile: str | Path  # a built-in profile's name, or a file on the client
    options: Sequence[str] = ()  # of `jetgauge load`
    demo: bool = False


def start_detached(client: DockerClient, request: JobOrder) -> str:
    """Start a job that runs to the end of its profile whatever becomes of us, and return its name."""
    with _prepared(client, request, attached=False) as container:
        container.start()
    return str(container.name)


def run_attached(client: DockerClient, request: JobOrder, output: Streams, forwarding: Forwarding) -> int:
    """Run a job that lasts no longer than this process, and return its exit status.

    The first signal asks the job for its partial result, and a second one kills it.
    """
    received: list[int] = []

    def forward(number: int) -> None:
        received.append(number)
        is_repeated = len(received) > 1 and number != signal.SIGHUP  # a closing terminal may send two
        with suppress(APIError):  # it has just ended
            container.kill("KILL" if is_repeated else number)

    with _prepared(client, request, attached=True) as container:
        # The SDK hangs the HTTP response on the socket. Closing only the socket makes Python 3.13 complain.
        lifeline = container.attach_socket(params={"stdin": 1, "stream": 1})._response  # type: ignore[union-attr]
        container.start()
    with closing(lifeline), forwarding(forward):
        copy_logs(container, output, follow=True)
        status = wait(container)
    container.remove(v=True)
    return status


@contextmanager
def _prepared(client: DockerClient, request: JobOrder, *, attached: bool) -> Iterator[Container]:
    """A container that is ready to start. It is removed if the block fails."""
    profile = request.profile
    container = _create(client, request, attached=attached)
    try:
        if isinstance(profile, Path):
            container.put_archive(_PROFILE_FOLDER, _archive(profile))
        yield container
    except BaseException:
        container.remove(force=True, v=True)
        raise


def _create(client: DockerClient, request: JobOrder, *, attached: bool) -> Container:
    profile = request.profile
    title = profile.stem if isinstance(profile, Path) else profile
    argument = f"{_PROFILE_FOLDER}/{profile.name}" if isinstance(profile, Path) else profile
    load = ["jetgauge", "load", *(["--demo"] if request.demo else []), *request.options, "--", argument]
    return create(
        client,
        ["sh", "-c", _STOP_AT_END_OF_INPUT, "sh", *load] if attached else load,
        name=f"jetgauge-{re.sub(r'[^A-Za-z0-9]+', '-', title)[:32]}-{secrets.token_hex(3)}",
        labels={LABEL: title},
        mounts=[Mount(_PROFILE_FOLDER, None)],
        log=LogConfig(type="local"),
        demo=request.demo,
        attached=attached,
        is_remote=os.environ.get("DOCKER_HOST", "").startswith(("ssh:", "tcp:")),
    )


def create(
    client: DockerClient,
    command: list[str],
    *,
    name: str,
    labels: dict[str, str],
    mounts: list[Mount],
    log: LogConfig,
    demo: bool,
    attached: bool,
    is_remote: bool,
) -> Container:
    """A container with the same confinement as the loadgen service of compose.yaml."""
    if not demo and (missing := runtime_finding(client.info()["Runtimes"])):
        raise JetgaugeError(missing.evidence, missing.fix)
    image = os.environ.get("JETGAUGE_IMAGE") or ("jetgauge-demo" if demo else "jetgauge-loadgen")
    try:
        return client.containers.create(
            image,
            name=name,
            labels=labels,
            entrypoint=command,
            stdin_open=attached,
            environment={EXPORTER_VARIABLE: os.environ.get(EXPORTER_VARIABLE, "")},
            runtime=None if demo else "nvidia",
            group_add=["video", *([] if is_remote else _device_groups())],
            network_mode="host",
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges:true"],
            init=True,
            oom_score_adj=1000,
            tmpfs={"/tmp": ""},
            mounts=[Mount("/cache", "jetgauge-job-kernels"), *mounts],
            log_config=log,
        )
    except ImageNotFound as error:
        build = "-f compose.yaml -f compose.demo.yaml build" if demo else "build loadgen"
        raise JetgaugeError(
            f"Docker has no image {image}.", f"In jetgauge's folder, run `docker compose {build}`."
        ) from error


def _device_groups() -> list[str]:
    """`render` has no fixed number and no name in the image, so it is known only on the board itself."""
    nodes = [*Path("/dev").glob("nvmap"), *Path("/dev/dri").glob("renderD*")]
    return sorted({str(node.stat().st_gid) for node in nodes})


def _archive(profile: Path) -> bytes:
    content = profile.read_bytes()
    entry = tarfile.TarInfo(profile.name)
    entry.size = len(content)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
