import pytest

from support import compose
from support.docker import cached_engine


@pytest.fixture(params=compose.VERSIONS)
def version(request):
    """Of Compose."""
    return request.param


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    return compose.fresh_copy(tmp_path_factory.mktemp("clone"))


@pytest.fixture(scope="session")
def built(clone):
    """The engine, with the project's images built from the source as it is now."""
    with cached_engine() as engine:
        compose.add_stand_ins(engine)
        for overlays in (), ("compose.demo.yaml",):
            project = compose.Project(engine, clone, *overlays)
            project("build")
            project("build", "jetgauge")
        yield engine


@pytest.fixture
def engine(built):
    yield built
    for container in built.api.containers.list(all=True, ignore_removed=True):  # shown if the test failed
        if container.attrs["HostConfig"]["LogConfig"]["Type"] != "none":
            print(container.name, container.attrs["State"], container.logs(tail=30).decode(), sep="\n")
    built.remove_containers_and_volumes()
