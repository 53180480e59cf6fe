"""`jetgauge load --hosts`, on real engines and through a real sshd. Each engine stands for one board."""

import itertools
import json
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from jetgauge.loadgen.jobs.board import IDENTITY_PATHS, NAME
from jetgauge.runs.saved import open_beside
from jetgauge.sources.simulated.layout import fixed_files, write_files
from support import boards
from support.docker import Machine
from support.loads import by_name, reasons_by_name, stand_in_files
from support.processes import JETGAUGE, REPOSITORY, free_port, jetgauge, running, wait_for
from support.ssh import Cable, Keys

pytestmark = pytest.mark.timeout(1200)  # the first test builds the images

IMAGE = "jetgauge-loadgen-emulated"
LIGHT = '[[phase]]\nworkload = "fma"\nduration = 14\nbusy = 10\n'
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(scope="module")
def machines(built, tmp_path_factory):
    """Five engines, whose image is the real one with an emulated GPU."""
    files = stand_in_files(tmp_path_factory.mktemp("stand-in"))
    archive = shutil.make_archive(str(files), "tar", files)
    steps = ["ADD files.tar /stand-in", "ENV PYTHONPATH=/stand-in"]
    built.derive(IMAGE, steps, {"files.tar": archive}, base="jetgauge-loadgen")
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        yield list(pool.map(lambda _: stack.enter_context(closing(Machine().boot())), range(5)))


@pytest.fixture
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("ssh"))


@pytest.fixture
def environment(built, keys):
    return {**built.environment, **keys.environment, "DOCKER_HOST": "unix:///none", "JETGAUGE_IMAGE": IMAGE}


@pytest.fixture
def board(machines, keys, tmp_path):
    """Gives an engine a device tree and an sshd, and returns that one's port."""

    def unmount(engine):
        if any(machine.engine is engine for machine in machines):  # or else it has rebooted
            engine.among_its_mounts("umount", "/sys/firmware")

    def make(machine, character="sound", *settings):
        number = machines.index(machine)
        tree = {path: each for path, each in fixed_files().items() if "/firmware/" in path}
        tree["/sys/firmware/devicetree/base/serial-number"] = f"142100{number}-{character}\0"
        write_files(tmp_path / str(number), tree)
        machine.engine.among_its_mounts(
            "mount", "--bind", f"{tmp_path}/{number}/sys/firmware", "/sys/firmware"
        )
        stack.callback(unmount, machine.engine)
        return stack.enter_context(keys.sshd(machine.engine.host, *settings))

    with ExitStack() as stack:
        yield make
    for machine in machines:
        machine.engine.remove_containers_and_volumes()


def command(hosts, *options):
    Path("hosts").write_text("".join(f"{name} = {address}\n" for name, address in hosts.items()))
    Path("light.toml").write_text(LIGHT)
    return ["load", "light.toml", "--hosts", "hosts", "--output", "runs", *map(str, options)]


@contextmanager
def loading(environment, hosts, *options):
    """The client, once it has told its boards to begin."""
    with running([*JETGAUGE, *command(hosts, "--json", *options)], env=environment, **PIPES) as client:
        assert "Loading them" in (line := client.stderr.readline()), line + client.stdout.read()
        yield client


def job_after_some_load(machine):
    """The stand-in GPU leaves its mark after three seconds of load. Two more reports with rows follow."""
    job = machine.engine.api.containers.get(NAME)
    wait_for(lambda: job.exec_run(["test", "-e", "/tmp/loaded-0"]).exit_code == 0, 60, "the load")
    output = job.attach(stream=True)
    with closing(output):
        list(itertools.islice((piece for piece in output if b'"rows":{' in piece), 2))
    return job


def saved(name):
    return open_beside(Path(f"runs/{name}.csv"))


def containers(machines):
    return [each.name for machine in machines for each in machine.engine.api.containers.list(all=True)]


@pytest.mark.once
def test_each_faulty_board_is_named_and_a_rerun_redoes_those_with_no_result(
    machines, board, environment, keys
):
    sound, direct, hot, wrong, killed = machines
    keys.config.write_text(f"Host an-alias\nHostName 127.0.0.1\nPort {board(sound)}\nHost *\n")
    board(direct, "throttling")
    hosts = {
        "sound": "an-alias",
        "direct": direct.engine.host,
        "hot": f"root@127.0.0.1:{board(hot, 'hot')}",
        "wrong": f"ssh://127.0.0.1:{board(wrong, 'wrong')}",
        "killed": f"127.0.0.1:{board(killed)}",
        "absent": f"127.0.0.1:{free_port()}",
    }
    with loading(environment, hosts) as client:
        job_after_some_load(killed).kill()
        output, errors = client.communicate(timeout=120)
    assert reasons_by_name(output) == {
        "sound": [],
        "direct": [],
        "hot": ["too-hot"],
        "wrong": ["wrong-results"],
        "killed": ["killed"],
        "absent": ["unreachable"],
    }
    runs = by_name(output)
    assert "SIGKILL" in runs["killed"]["failures"][0]["detail"]
    assert "Connection refused" in runs["absent"]["failures"][0]["detail"]
    assert (client.returncode, containers(machines), "142100" in output + errors) == (1, [], False)
    starts = [runs[name]["started_at"] for name in ("sound", "direct", "hot", "wrong")]
    assert max(starts) - min(starts) < 14  # they ran at once

    assert len(list(Path("runs").iterdir())) == 3 * len(hosts)
    record = json.loads(jetgauge("analyze", "runs/sound.csv", "--json").stdout)
    facts = [record[key] for key in ("host", "serial", "module", "l4t", "power_mode", "exit_status")]
    assert facts == ["sound", "1421000-sound", "Jetson Orin Nano 8GB", "36.4.3", "MAXN_SUPER", 0]
    partial = saved("killed")
    assert 2 <= len(partial.trace) < 14
    assert (partial.trace.gaps, partial.trace.subject.serial, partial.exit_status) == ([], "1421004-sound", 1)

    kept = Path("runs/wrong.json").read_bytes()
    again = jetgauge(*command(hosts, "--resume"), env=environment)
    assert "4 of 6 boards have a result" in again.stderr
    assert "Boards ready: 1 of 2." in again.stderr
    table = {line.split()[0]: line.split()[1] for line in again.stdout.splitlines()[1:7]}
    assert table == {
        "sound": "passed",
        "direct": "passed,",
        "hot": "too-hot",
        "wrong": "wrong-results",
        "killed": "passed",
        "absent": "unreachable",
    }
    assert again.stdout.endswith("3 of 6 boards passed, of which 1 throttled; 2 FAILED; 1 gave NO RESULT.\n")
    assert (Path("runs/wrong.json").read_bytes(), saved("killed").exit_status) == (kept, 0)


@pytest.mark.once
def test_a_board_that_hangs_reboots_or_loses_its_link_keeps_its_rows(machines, board, environment):
    sound, stuck, rebooted, unplugged, blip = machines
    with closing(Cable(board(unplugged))) as dead, closing(Cable(board(blip))) as loose:
        ports = board(sound), board(stuck, "stuck"), board(rebooted), dead.port, loose.port
        names = "sound", "stuck", "rebooted", "unplugged", "blip"
        hosts = {name: f"127.0.0.1:{port}" for name, port in zip(names, ports)}
        with loading(environment, hosts, "--timeout", 10, "--duration", "1h") as client:
            list(ThreadPoolExecutor().map(job_after_some_load, (rebooted, unplugged, blip)))
            dead.is_silent = True
            loose.reset()
            rebooted.cut_the_power()
            rebooted.boot()
            ended = {client.stderr.readline() for _ in range(3)}
            assert ended == {"stuck: hung\n", "rebooted: restarted\n", "blip: link-lost\n"}
            sound.engine.api.containers.get(NAME).stop()
            output = client.communicate(timeout=120)[0]
        assert containers([sound, stuck, rebooted, blip]) == []
    assert reasons_by_name(output)["unplugged"] == ["link-lost"]
    assert "did not come from here" in by_name(output)["sound"]["failures"][0]["fix"]
    assert [name for name in names if len(saved(name).trace) < 1] == []


@pytest.mark.once
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_every_job_ends_with_its_client(machines, board, environment, number):
    hosts = {"one": f"127.0.0.1:{board(machines[0])}", "two": machines[1].engine.host}
    with loading(environment, hosts, "--duration", "1h") as client:
        job = job_after_some_load(machines[0])
        host = job.attrs["HostConfig"]
        client.send_signal(number)
        output = client.communicate(timeout=60)[0]
    assert (host["Runtime"], host["CapDrop"], host["LogConfig"]["Type"]) == ("nvidia", ["ALL"], "none")
    assert [mount["ReadOnly"] for mount in host["Mounts"] if mount["Type"] == "bind"] == [True]
    if number == signal.SIGINT:
        assert reasons_by_name(output) == {"one": ["interrupted"], "two": ["interrupted"]}
        assert (containers(machines), saved("one").load.phases[0].errors) == ([], 0)
    else:
        wait_for(lambda: not any(each.engine.api.containers.list() for each in machines), 30, "the jobs' end")
        assert jetgauge(*command(hosts, "--duration", 1), env=environment).returncode == 0
        assert containers(machines) == []


@pytest.mark.once
def test_the_check_names_what_keeps_each_board_from_starting(machines, board, environment, keys):
    twice, busy, bare = machines[:3]
    port = board(twice, "sound", "MaxStartups 1")  # which turns the others away at first, like a jump host
    keys.config.write_text(
        "Host stranger\nHostKeyAlias another\nHost stranger locked\nHostName 127.0.0.1\n"
        f"Port {port}\nHost locked\nPubkeyAuthentication no\nHost *\n"
    )
    options = {"detach": True, "network_mode": "host", "entrypoint": "sleep", "labels": {"jetgauge.job": "x"}}
    busy.engine.api.containers.run(IMAGE, "600", name="a-colleagues", **options)
    image = bare.engine.api.images.get(IMAGE)
    image.tag("kept")
    bare.engine.api.images.remove(IMAGE)
    hosts = {
        "a": f"127.0.0.1:{port}",
        "b": f"root@127.0.0.1:{port}",
        "stranger": "stranger",
        "locked": "locked",
    }
    hosts.update(busy=busy.engine.host, bare=bare.engine.host)
    done = jetgauge(*command(hosts, "--duration", 1, "--json"), env=environment)
    image.tag(IMAGE)
    said = {name: str(run["failures"]) for name, run in by_name(done.stdout).items()}
    assert sorted("listed twice" in said[name] for name in "ab") == [False, True]
    assert "[]" in (said["a"], said["b"])
    assert "Host key verification failed" in said["stranger"]
    assert "ssh-copy-id" in said["locked"]
    assert "a-colleagues is running" in said["busy"]
    assert "docker compose build loadgen" in said["bare"]
    assert containers(machines) == ["a-colleagues"]


@pytest.mark.once
def test_an_image_that_finds_no_gpu_loads_nothing_and_leaves_earlier_runs(machines, environment):
    hosts = {"one": machines[0].engine.host}
    demo = {**environment, "JETGAUGE_IMAGE": "jetgauge-demo"}
    first = jetgauge(*command(hosts, "--demo", "--duration", 1, "--require", "power_watts>100"), env=demo)
    assert (first.returncode, "one: FAILED (requirement): power_watts>100" in first.stdout) == (1, True)
    assert (saved("one").trace.subject.simulated, saved("one").exit_status) == (True, 0)
    before = {path: path.read_bytes() for path in Path("runs").iterdir()}
    real = {**environment, "JETGAUGE_IMAGE": "jetgauge-loadgen"}
    done = jetgauge(*command(hosts, "--duration", 1, "--resume"), env=real)  # a simulation is no result
    assert (done.returncode, "one: FAILED (not-ready): No usable GPU" in done.stdout) == (1, True)
    assert {path: path.read_bytes() for path in Path("runs").iterdir()} == before


def test_one_container_job_saves_its_run(machines, board, environment):
    remote = {**environment, "DOCKER_HOST": f"ssh://127.0.0.1:{board(machines[0])}"}
    done = jetgauge("load", "low", "--container", "--duration", 1, "-o", "runs/one.csv", env=remote)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Passed."), done.stderr
    assert (saved("one").trace.subject.serial, containers(machines)) == ("1421000-sound", [])


def manifests():
    return list(yaml.safe_load_all((REPOSITORY / "loadgen/job.yaml").read_text()))


@pytest.mark.once
def test_the_kubernetes_job_fits_the_schema():
    for manifest in manifests():
        assert kubernetes_validate.validate(manifest, "1.33", strict=True)


@pytest.mark.once
def test_the_kubernetes_pod_saves_its_nodes_run(machines, tmp_path):
    """With no cluster, Docker runs the pod's container with its arguments, mounts and confinement."""
    pod = manifests()[-1]["spec"]["template"]["spec"]
    (container,), node = pod["containers"], boards.build("orin-nano", tmp_path)
    paths = {each["name"]: each["hostPath"]["path"] for each in pod["volumes"] if "hostPath" in each}
    assert tuple(paths.values()) == IDENTITY_PATHS
    boards.put(node, "/sys/firmware/devicetree/base/serial-number", "1421-sound\0")
    volumes = []
    for mount in container["volumeMounts"]:
        source = f"{node}{paths[mount['name']]}" if mount["name"] in paths else tmp_path / mount["name"]
        volumes.append(f"{source}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}")
    words = [
        {"accept": "low"}.get(word, word).replace("$(NODE_NAME)", "orin.7") for word in container["args"]
    ]
    security = container["securityContext"]
    log = machines[0].engine.api.containers.run(
        IMAGE, [*words, "--duration", "1"], volumes=volumes, network_mode="host", remove=True, stderr=True,
        read_only=security["readOnlyRootFilesystem"], cap_drop=security["capabilities"]["drop"],
    )  # fmt: skip
    subject = open_beside(tmp_path / "results/orin.7.csv").trace.subject
    assert (subject.serial, subject.module) == ("1421-sound", "Jetson Orin Nano 8GB")
    assert (b"Passed." in log, b"1421" in log) == (True, False)
