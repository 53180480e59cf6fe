"""What the compose files allow each container, as Compose itself reads them."""

import re
from collections import Counter
from pathlib import Path

import pytest
import yaml

from support.compose import configuration, host_mounts, services
from support.processes import REPOSITORY

RELEASES = ["4", "4.6", "5", "5.1", "6", "6.0", "6.1", "6.2", "7", "7.0", "7.1", "7.2"]
KERNEL = {"/sys", "/sys/kernel/debug", "/proc"}
BOARD = {*KERNEL, "/etc/nv_tegra_release", "/etc/nvpmodel.conf", "/var/lib/nvpmodel"}
SYSTEM_PATHS = {
    "exporter": BOARD,
    "jetgauge": {*BOARD, "/etc/localtime"},
    "jtop-relay": {"/run/jtop.sock"},
    "report": {"/etc/localtime"},
    "results": {"/etc/localtime"},
}
WRITABLE = {"report": {"logs"}, "results": {"logs", "reflection.txt"}, "jetgauge": {"logs", "reflection.txt"}}
KEYS_OF_2_18 = {
    "service": {
        *("build", "cap_add", "cap_drop", "command", "depends_on", "entrypoint", "environment", "extends"),
        *("group_add", "image", "init", "labels", "logging", "network_mode", "oom_score_adj", "profiles"),
        *(
            "pull_policy",
            "read_only",
            "restart",
            "runtime",
            "security_opt",
            "tmpfs",
            "volumes",
            "working_dir",
        ),
    },
    "build": {"args", "context", "dockerfile", "network", "tags"},
    "mount": {"type", "source", "target", "read_only", "bind", "create_host_path", "volume", "nocopy"},
}
FORMS = [(), ("compose.jtop.yaml",), ("compose.demo.yaml",)]


def in_checkout(path):
    return f"{path}/".startswith(f"{REPOSITORY}/")


@pytest.mark.parametrize("jetpack", ["6", "7"])
@pytest.mark.parametrize("overlays", FORMS)
def test_every_container_is_confined(overlays, jetpack, version):
    for name, service in services(*overlays, version=version, JETPACK=jetpack).items():
        assert service["cap_drop"] == ["ALL"], name
        assert service.get("cap_add") == (["SETUID", "SETGID"] if name in WRITABLE else None), name
        assert service["read_only"], name
        assert service["security_opt"] == ["no-new-privileges:true"], name
        assert not service.keys() & {"privileged", "pid", "ipc", "devices", "userns_mode", "cgroup"}, name
        assert service["network_mode"] == "host", name
        assert service.get("build", {"network": "host"})["network"] == "host", name


@pytest.mark.parametrize("overlays", FORMS)
def test_only_the_listed_host_paths_are_mounted_and_only_results_are_writable(overlays, version):
    config = configuration(*overlays, version=version)
    absent = BOARD if "compose.demo.yaml" in overlays else set()
    for name in config["services"]:
        mounts = host_mounts(config, name)
        assert {path for path in mounts if not in_checkout(path)} == SYSTEM_PATHS.get(name, set()) - absent
        writable = {path for path, mount in mounts.items() if not mount.get("read_only")}
        assert writable == {f"{REPOSITORY}/{path}" for path in WRITABLE.get(name, ())}, name
        for path, mount in mounts.items():
            if path in KERNEL:
                assert mount["volume"] == {"nocopy": True}, mount
                assert config["volumes"][mount["source"]]["driver_opts"]["o"] == "bind,ro,private"
            else:
                assert not mount["bind"].get("create_host_path"), mount


def test_a_fresh_clone_has_everything_that_is_mounted_from_it(clone):
    config = configuration()
    for name in config["services"]:
        for path in filter(in_checkout, host_mounts(config, name)):
            assert (clone / Path(path).relative_to(REPOSITORY)).exists(), path


def with_tag(image):
    return image if ":" in image else f"{image}:latest"


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("compose*.yaml")), ids=lambda path: path.name)
def test_nothing_is_newer_than_compose_2_18(path):
    """No such Compose is to be had, so a key joins these lists once it is found in that version's schema."""
    content = yaml.safe_load(path.read_text())  # refuses !override, which 2.18 lacks, and its faulty !reset
    assert {key for key in content if not key.startswith("x-")} <= {"name", "services", "volumes"}
    for service in content["services"].values():
        assert service.keys() <= KEYS_OF_2_18["service"]
        assert service.get("build", {}).keys() <= KEYS_OF_2_18["build"]
        for condition in (
            service["depends_on"].values() if isinstance(service.get("depends_on"), dict) else ()
        ):
            assert condition.keys() == {"condition"}
        for mount in service.get("volumes", []):
            if isinstance(mount, dict):
                options = {*mount, *mount.get("bind", ()), *mount.get("volume", ())}
                assert options <= KEYS_OF_2_18["mount"]


@pytest.mark.parametrize("overlays", FORMS)
def test_each_of_our_images_is_built_by_exactly_one_service(overlays, version):
    chosen = services(*overlays, version=version).values()
    builders = [service for service in chosen if "build" in service]
    built = Counter(
        tag
        for service in builders
        for tag in {with_tag(name) for name in [service["image"], *service["build"].get("tags", [])]}
    )
    assert set(built.values()) == {1}
    assert {with_tag(each["image"]) for each in chosen if each.get("pull_policy") == "never"} <= built.keys()
    assert ("jetgauge-loadgen:latest" in built) == ("compose.demo.yaml" not in overlays)


def test_only_the_exporter_listens_beyond_loopback():
    plain = services()
    assert plain["exporter"]["command"][-2:] == ["--listen", "0.0.0.0:9810"]
    assert "--web.listen-address=127.0.0.1:9090" in plain["prometheus"]["command"]
    assert "127.0.0.1:9811" in plain["loadgen"]["entrypoint"]
    assert plain["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert services("compose.demo.yaml")["exporter"]["command"][-1] == "127.0.0.1:9810"


def test_grafana_is_optional_and_has_no_account():
    grafana = services()["grafana"]
    assert grafana["profiles"] == ["grafana"]
    assert grafana["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


@pytest.mark.parametrize("jetpack", RELEASES)
def test_one_setting_picks_the_jetpack_and_only_7_gives_the_exporter_the_gpu(jetpack, version):
    chosen = services(version=version, JETPACK=jetpack)
    assert chosen["jetgauge"]["build"]["args"] == chosen["loadgen"]["build"]["args"]
    assert ("HOST_CUDA" in chosen["loadgen"]["build"]["args"]) == (jetpack[0] == "4")
    assert chosen["loadgen"]["build"]["args"]["PINS"].startswith(f"jetpack{jetpack[0]}")
    assert chosen["loadgen"]["runtime"] == chosen["jetgauge"]["runtime"] == "nvidia"
    assert chosen["exporter"].get("runtime") == ("nvidia" if jetpack[0] == "7" else None)
    assert chosen["exporter"]["image"].endswith(f"jetpack{jetpack}")  # a change of setting builds anew


@pytest.mark.parametrize("service", ["exporter", "loadgen"])
def test_the_dockerfiles_defaults_are_jetpack_6s(service):
    dockerfile = (REPOSITORY / service / "Dockerfile").read_text().splitlines()
    for name, value in services()[service]["build"]["args"].items():
        assert f"ARG {name}={value}" in dockerfile


def test_the_demo_needs_nothing_of_nvidias(version):
    for name, service in services("compose.demo.yaml", version=version, JETPACK="7").items():
        assert service.get("runtime") != "nvidia", name
        assert "nvidia" not in str(service.get("build")), name


def test_the_docs_name_every_setting():
    files = "".join(path.read_text() for path in REPOSITORY.glob("compose*.yaml"))
    documented = re.findall(r"`([A-Z_]+)`", (REPOSITORY / "docs/containers.md").read_text())
    settings = set(re.findall(r"\$\{(\w+)", files)) - {"COMPOSE_PROJECT_NAME"}
    assert {"JETPACK"} < settings <= set(documented)
