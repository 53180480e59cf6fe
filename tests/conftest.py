import os
import signal
import time

import pytest


def pytest_configure():
    """The processes that tests start must behave as in a user's shell."""
    os.environ.pop("PYTHONUNBUFFERED", None)  # it hides what a broken pipe does at exit
    # Under nohup, or behind a script's `&`, they would ignore these.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a server go to one worker. The Docker engine's cache serves only one at a time."""
    for item in items:
        scopes = {
            each.scope
            for stack in item._fixtureinfo.name2fixturedefs.values()
            for each in stack
            if each.baseid
        }
        if "built" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("engine"))
        elif "module" in scopes:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(autouse=True)
def own_surroundings(tmp_path, monkeypatch):
    """Default paths are relative, and a developer's own settings must not reach the tests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JETGAUGE_DEMO_ROOT", str(tmp_path / "demo"))
    for name in os.environ:
        if name.startswith(("JETGAUGE_PROMETHEUS", "JETGAUGE_EXPORTER")):
            monkeypatch.delenv(name)


@pytest.fixture
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()
