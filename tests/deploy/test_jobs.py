"""`jetgauge load --container` and `jetgauge jobs`, on a real engine."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support import docker
from support.processes import JETGAUGE, REPOSITORY, free_port, jetgauge, require, running, wait_for

pytestmark = pytest.mark.timeout(1200)  # the first test builds the images

LONG = ["load", "high", "--demo", "--container", "--duration", "10m", "--json"]


@pytest.fixture
def environment(engine):
    return {**engine.environment, "JETGAUGE_EXPORTER": f"http://127.0.0.1:{free_port()}"}


@pytest.fixture
def cli(environment):
    return lambda *arguments, **settings: jetgauge(*arguments, env={**environment, **settings})


@pytest.fixture
def over_ssh(engine, tmp_path, environment):
    """Settings for a remote board. This `ssh` runs the command that it is given here, on our engine."""
    require("docker")
    ssh = tmp_path / "ssh"
    ssh.write_text(f'#!/bin/sh\nfor last; do :; done\nDOCKER_HOST={engine.host} exec sh -c "$last"\n')
    ssh.chmod(0o755)
    return {"DOCKER_HOST": "ssh://student@127.0.0.1", "PATH": f"{tmp_path}:{environment['PATH']}"}


@contextmanager
def long_job(environment):
    """The client of a job whose load has begun, as its streamed progress shows."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with running([*JETGAUGE, *LONG], env=environment, text=True, **pipes) as client:
        assert any(map(has_begun, client.stderr))
        yield client


def has_begun(progress):
    return "Phase 1 of" in progress


def was_interrupted(result):
    return [failure["reason"] for failure in json.loads(result)["failures"]] == ["interrupted"]


def listed(cli):
    return json.loads(cli("jobs", "list", "--json").stdout)


def test_a_job_runs_a_profile_from_the_client_and_leaves_nothing(engine, cli, tmp_path):
    profile = tmp_path / "my $(own) 'load'.toml"
    profile.write_text((REPOSITORY / "loadgen/example.toml").read_text())
    done = cli("load", profile, "--demo", "--container", "--duration", "3", "--json")
    assert done.returncode == 0, done.stderr
    local = cli("load", profile, "--demo", "--duration", "3", "--json", JETGAUGE_DEMO_ROOT=f"{tmp_path}/b")
    there, here = (json.loads(run.stdout) for run in (done, local))
    assert there["profile"] == here["profile"]
    assert [phase["workload"] for phase in there["phases"]] == [phase["workload"] for phase in here["phases"]]
    assert engine.api.containers.list(all=True) == []
    assert [volume.name for volume in engine.api.volumes.list()] == ["jetgauge-job-kernels"]


def test_a_failing_job_passes_on_its_status_and_reason(cli):
    done = cli("load", "high", "--container")  # the stand-in runtime brings no driver
    assert done.returncode == 1
    assert "driver" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_job_gets_the_gpu_and_nothing_more(engine, cli):
    name = cli("load", "high", "--container", "--detach").stdout.strip()
    host = engine.api.containers.get(name).attrs["HostConfig"]
    assert (host["Runtime"], host["GroupAdd"][0]) == ("nvidia", "video")
    assert (host["CapDrop"], host["Privileged"], host["ReadonlyRootfs"]) == (["ALL"], False, True)
    assert {mount["Type"] for mount in host["Mounts"]} == {"volume"}
    assert cli("jobs", "logs", "--follow", name).returncode == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_brings_back_the_partial_result(engine, environment, number):
    with long_job(environment) as client:
        client.send_signal(number)
        assert was_interrupted(client.communicate(timeout=60)[0])
    assert engine.api.containers.list(all=True) == []


@pytest.mark.parametrize("remote", [False, True])
def test_a_job_ends_when_its_client_is_killed(environment, cli, over_ssh, remote):
    with long_job({**environment, **(over_ssh if remote else {})}) as client:
        assert listed(cli)[0]["state"] == "running"
        client.kill()
    wait_for(lambda: listed(cli)[0]["state"] == "exited", 60, "the job to end")
    assert was_interrupted(cli("jobs", "logs").stdout)


def test_a_remote_job_gives_its_result(cli, over_ssh):
    done = cli("load", "low", "--demo", "--container", "--duration", "2", "--json", **over_ssh)
    assert (done.returncode, done.stderr) == (0, "Phase 1 of 1: low, 2 s\n")
    assert json.loads(done.stdout)["profile"] == "low"


def test_a_detached_job_is_listed_stopped_read_and_pruned(cli):
    name = cli(*LONG, "--detach").stdout.strip()
    wait_for(lambda: has_begun(cli("jobs", "logs", name).stderr), 60, "the job's progress")
    assert cli("jobs").stdout.splitlines()[1].split()[:2] == [name, "running"]
    assert cli("jobs", "prune").stdout == ""

    assert cli("jobs", "stop", name).stdout == f"{name}\n"
    assert [(job["profile"], job["state"]) for job in listed(cli)] == [("high", "exited")]
    assert was_interrupted(cli("jobs", "logs", name).stdout)

    assert cli("jobs", "prune").stdout == f"{name}\n"
    assert listed(cli) == []


def test_foreign_containers_are_never_touched(engine, cli):
    options = {"detach": True, "network_mode": "host"}
    busy = engine.api.containers.run("jetgauge-demo", "600", entrypoint="sleep", name="jetgauge-a", **options)
    ended = engine.api.containers.run(docker.STAND_IN, "echo private", name="jetgauge-b", **options)
    ended.wait()

    assert listed(cli) == []
    for arguments in ("stop", busy.name), ("stop", busy.id), ("logs", ended.name), ("logs",):
        done = cli("jobs", *arguments)
        assert (done.returncode, done.stdout) == (1, "")
        assert "`jetgauge jobs` lists them" in done.stderr
    assert cli("jobs", "stop", "--all").returncode == 0
    assert cli("jobs", "prune").returncode == 0
    states = {container.name: container.status for container in engine.api.containers.list(all=True)}
    assert states == {"jetgauge-a": "running", "jetgauge-b": "exited"}


def test_a_missing_image_names_the_build_command(cli):
    done = cli("load", "high", "--container", JETGAUGE_IMAGE="never-built")
    assert done.returncode == 1
    assert "no image never-built" in done.stderr
    assert "docker compose build loadgen" in done.stderr


def test_a_missing_runtime_names_the_fix(tmp_path):
    with docker.engine(tmp_path / "data", nvidia=False) as bare:
        done = jetgauge("load", "high", "--container", env=bare.environment)
    assert done.returncode == 1
    assert "nvidia-ctk runtime configure" in done.stderr


def test_a_missing_permission_names_the_fix(environment):
    """The interpreter may live where only root can read, so it turns into nobody after its imports."""
    script = (
        "import os, netrc, encodings.idna, jetgauge.cli.jobs as jobs, jetgauge.cli.main as cli;"
        "import jetgauge.loadgen.jobs; os.setuid(65534); cli.main(['jobs'])"
    )
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "usermod -aG docker" in done.stderr


def test_an_engine_that_is_not_running_is_named(tmp_path):
    done = jetgauge("jobs", env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: Cannot reach Docker at unix://{tmp_path}/none.sock")
    assert done.stderr.count("\n") == 1


def test_stop_wants_names_or_all():
    assert jetgauge("jobs", "stop").returncode == 2


def test_a_job_is_held_to_its_requirements(cli):
    options = ["--demo", "--container", "--duration", "1", "--ambient", "0", "--gpu", "0", "--json"]
    done = cli("load", "low", *options, "--require", "power_watts>1", "--require", "power_watts > 100")
    result = json.loads(done.stdout)
    assert (done.returncode, result["soak"]["ambient_celsius"]) == (1, 0)
    assert [failure["detail"][:29] for failure in result["failures"]] == ["power_watts>100 does not hold"]
