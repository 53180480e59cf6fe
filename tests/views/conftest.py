import pytest

from support.boards import build, gpu_folder, put
from support.browser import Page, chromium, emulate

MARKUP = "<b>[red]&lt;"  # a process's name has at most 15 characters
ESCAPES = "\x1b]2;owned\x07\x1b[2J"


class Board:
    """A synthetic Orin Nano that a test changes while it is watched."""

    def __init__(self, root):
        self.root = root

    def set_load(self, content):
        put(self.root, gpu_folder("orin-nano") + "/load", content)

    def set_processes(self, *processes):
        """Each is a pid, a name, a command line and MiB of GPU memory."""
        rows = [f"user {name} {pid} {mib * 1024}K" for pid, name, _, mib in processes]
        total = f"total {sum(process[3] for process in processes) * 1024}K"
        put(
            self.root,
            "/sys/kernel/debug/nvmap/iovmm/clients",
            "\n".join(["CLIENT PROCESS PID SIZE", *rows, total]),
        )
        for pid, name, command, _ in processes:
            put(self.root, f"/proc/{pid}/comm", name)
            put(self.root, f"/proc/{pid}/cmdline", command.replace(" ", "\0"))
            put(self.root, f"/proc/{pid}/status", f"Name:\t{name}\nUid:\t1234\t1234\t1234\t1234\n")

    def add_awkward_processes(self):
        self.set_processes((11, MARKUP, "run [/bold] :fire: " + ESCAPES, 300), (12, ESCAPES, "", 200))


@pytest.fixture
def board(tmp_path):
    return Board(build("orin-nano", tmp_path))


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    emulate(browser, 1200, 800)
    browser.get_log("browser")
    yield Page(browser)
    browser.switch_to.default_content()
    browser.get("about:blank")


@pytest.fixture(autouse=True)
def _own_simulated_board(tmp_path, monkeypatch):
    monkeypatch.setenv("JETGAUGE_DEMO_ROOT", str(tmp_path / "demo"))
