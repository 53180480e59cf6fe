"""Load runs as Docker containers, here or on the board that DOCKER_HOST names: the engine and its jobs."""

from __future__ import annotations

import os
import warnings
from contextlib import closing, contextmanager
from typing import BinaryIO, Iterator, NamedTuple

import msgspec

from jetgauge.support.errors import JetgaugeError

with warnings.catch_warnings():
    # The SDK imports cryptography for SSH, which would say this at every command on JetPack 5.
    warnings.filterwarnings("ignore", "Python 3.8 is no longer supported")
    import docker
    from docker import DockerClient
    from docker.errors import APIError, DockerException
    from docker.models.containers import Container
    from requests import RequestException

LABEL = "jetgauge.job"  # its value is the profile's name


@contextmanager
def connect() -> Iterator[docker.DockerClient]:
    """The engine that the `docker` command would use. SSH goes through the user's own client and keys."""
    host = os.environ.get("DOCKER_HOST")
    engine = f"Docker at {host}" if host else "Docker"
    try:
        client = docker.from_env(use_ssh_client=True)
    except DockerException as error:
        cause = first_cause(error)
        if isinstance(cause, PermissionError):
            raise JetgaugeError(
                f"You may not use {engine}.", "Run `sudo usermod -aG docker $USER` and log in again."
            ) from error
        fix = "Check DOCKER_HOST." if host else "Install it, or run `sudo systemctl start docker`."
        if os.environ.get("JETGAUGE_IN_CONTAINER"):
            fix = "A container has no Docker. Install jetgauge on the board itself for this command."
        raise JetgaugeError(f"Cannot reach {engine}: {cause}.", fix) from error
    try:
        with closing(client):
            yield client
    except APIError as error:
        raise JetgaugeError(f"{engine} refused: {error.explanation}") from error
    except RequestException as error:
        raise JetgaugeError(
            f"Lost the connection to {engine}: {first_cause(error)}.",
            "Once it is back, see `jetgauge jobs`.",
        ) from error


def first_cause(error: BaseException) -> BaseException:
    while error.__context__:
        error = error.__context__
    return error


class Job(msgspec.Struct, frozen=True):
    name: str
    profile: str
    state: str  # Docker's word: running, exited...
    exit_status: int | None
    created: str  # UTC


class Streams(NamedTuple):
    results: BinaryIO
    progress: BinaryIO


def all_jobs(client: DockerClient) -> list[Container]:
    """Newest first."""
    return client.containers.list(all=True, filters={"label": LABEL}, ignore_removed=True)


def find(client: DockerClient, name: str | None) -> Container:
    """The job of exactly this name, or with no name the newest."""
    for container in all_jobs(client):
        if name in (None, container.name):
            return container
    missing = "There are no jobs" if name is None else f"No job is called {name!r}"
    raise JetgaugeError(f"{missing}.", "`jetgauge jobs` lists them; `jetgauge load --container` starts one.")


def is_running(container: Container) -> bool:
    return container.status in ("running", "paused")


def describe(container: Container) -> Job:
    return Job(
        name=str(container.name),
        profile=container.labels[LABEL],
        state=container.status,
        exit_status=container.attrs["State"]["ExitCode"] if container.status == "exited" else None,
        created=container.attrs["Created"][: len("2000-01-01T00:00:00")] + "Z",
    )


def copy_logs(container: Container, output: Streams, *, follow: bool) -> None:
    """A job writes its progress as it goes and its result at the end, so they are copied in that order."""
    for target, is_progress in (output.progress, True), (output.results, False):
        for chunk in container.logs(stdout=not is_progress, stderr=is_progress, stream=True, follow=follow):
            target.write(chunk)
            target.flush()


def wait(container: Container) -> int:
    """The job's exit status, once it has ended."""
    return container.wait()["StatusCode"]
