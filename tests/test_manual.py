"""The manual's examples print what the pages show, and its links lead somewhere.

An example is a `console` block. A page's examples run in order, in one empty folder. docs/contributing.md
describes the comments that can stand before a block.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from support import batches, boards, logs
from support.boards import drm
from support.exporter import serving
from support.processes import REPOSITORY, require, wait_for
from support.prometheus import prometheus, query, scraping

PAGES = {path.name: path for path in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]}
WITHOUT_EXAMPLE = {"architecture.md", "contributing.md", "hardware.md", "metrics.md", "performance.md"}
FENCED = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)
EXAMPLE = re.compile(r"((?:^<!-- test: [^\n]* -->\n)*)^```console\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Example(NamedTuple):
    remarks: dict  # of the comments before it: the rest of each by its first word
    steps: list  # each command, with the output that the page shows


def text_of(page):
    return PAGES[page].read_text("utf-8")


def examples_in(text):
    return [
        Example(
            dict(re.findall(r"<!-- test: (\w+),? ?(.*) -->", comments)),
            re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE),
        )
        for comments, block in EXAMPLE.findall(text)
    ]


def runnable(page):
    return [example for example in examples_in(text_of(page)) if "skip" not in example.remarks]


def agrees(shown, printed, *, exact=False):
    """A line of `...` stands for any lines. Spacing may differ, and unless `exact`, numbers and bars too."""

    def words(text):
        if not exact:
            text = re.sub(r"(?<![\w.])\d+([.,]\d+)*(e[+-]\d+)?", "#", re.sub("[━─╸]+", "─", text))
        spaced = "".join(f"{word} " for word in text.split())
        return spaced.replace("That covers about # s of the # s. ", "")  # said if the start took a whole row

    parts = re.split(r"^ *\.\.\.$", shown, flags=re.MULTILINE)
    return bool(re.fullmatch("(?:.* )?".join(re.escape(words(part)) for part in parts), words(printed)))


class Shell:
    """Runs a page's commands. The servers that they name are the test's own, on free ports."""

    def __init__(self, stack):
        self.stack, self.addresses, self.status = stack, {}, 0
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = {**os.environ, "PATH": path, "TZ": "UTC", "COLUMNS": "100", "LC_ALL": "C.UTF-8"}
        self.environment["no_proxy"] = "127.0.0.1"

    def run(self, command):
        if command == "jetgauge serve --demo &":
            exporter = self.stack.enter_context(serving("--demo"))
            self.addresses["http://127.0.0.1:9810"] = exporter.url
            wait_for(lambda: "gpu_utilization_ratio{gpu=0}" in exporter.metrics(), what="the first figures")
            return exporter.log()
        if command == "echo $?":
            status, self.status = self.status, 0
            return f"{status}\n"
        if command.startswith("curl"):
            require("curl")
        for usual, ours in self.addresses.items():
            command = command.replace(usual, ours)
        done = subprocess.run(
            command, shell=True, env=self.environment, encoding="utf-8", timeout=120,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        self.status = done.returncode
        return done.stdout


def a_tegrastats_log(shell):
    lines = [logs.tegrastats_line(second=n, a=30, emc=72, clock=1020, mw=17400) for n in range(60)]
    Path("tegrastats.log").write_text(logs.text_of(lines))


def a_batch(shell):
    random = np.random.RandomState(1)  # unlike default_rng, it gives the same numbers in every release
    for number in range(1, 6):
        board = batches.healthy(random, spread=0.5)
        odd = {2: {"degrees": 20}, 4: {"rates": (1, 1, 0.85, 1)}}.get(number, {})
        batches.save(batches.burn_in(board._replace(**odd), random), Path(f"batch/orin-{number}.csv"))


def a_board_without_root(shell):
    boards.build("orin-nano", Path.cwd(), as_root=False)


def an_intel_card(shell):
    root = drm.machine(Path.cwd(), drm.arc("xe"))
    asleep, energy = drm.card_path(drm.IDLE_FILES["xe"]), drm.card_path(f"{drm.HWMON}/energy2_input")
    shell.stack.enter_context(
        drm.counting(root, lambda t: {asleep: 5000 + int(100 * t), energy: int((700 + 90 * t) * 1e6)})
    )


def a_fleet(shell):
    config = scraping()
    for name in ("orin-1", "orin-2"):
        own_board = {**os.environ, "JETGAUGE_DEMO_ROOT": str(Path(name).absolute())}
        address = shell.stack.enter_context(serving("--demo", env=own_board)).url.partition("://")[2]
        config["scrape_configs"][0]["static_configs"].append(
            {"targets": [address], "labels": {"instance": name}}
        )
    url = shell.addresses["http://127.0.0.1:9090"] = shell.stack.enter_context(prometheus(Path.cwd(), config))
    scraped = "count_over_time(jetgauge_gpu_utilization_ratio[1m]) > 4"
    wait_for(lambda: len(query(url, scraped)) == 2, 60, "five scrapes of each board")


NEEDS = {
    "a tegrastats log": a_tegrastats_log,
    "a batch": a_batch,
    "a board without root": a_board_without_root,
    "an Intel card": an_intel_card,
    "a fleet": a_fleet,
}


def follow(example, shell):
    if "needs" in example.remarks:
        NEEDS[example.remarks["needs"]](shell)
    following = [command for command, _ in example.steps[1:]]
    for (command, shown), after in zip(example.steps, [*following, None]):
        if re.fullmatch(r"cat \S+", command) and not Path(command[4:]).exists():
            Path(command[4:]).write_text(shown)  # the page gives this input in full
            continue
        printed = shell.run(f"{command} {example.remarks.get('add', '')}".strip())
        exact = "exact" in example.remarks or command == "echo $?"
        assert agrees(shown, printed, exact=exact), f"$ {command}\n{printed}\nThe page shows:\n{shown}"
        assert shell.status == 0 or after == "echo $?", f"`{command}` gave status {shell.status}:\n{printed}"


@pytest.mark.once
@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_the_examples_print_what_the_page_shows(page):
    with ExitStack() as stack:
        shell = Shell(stack)
        for example in runnable(page):
            follow(example, shell)


@pytest.mark.parametrize(
    ("shown", "exact", "expected"),
    [
        ("Verdict: gpu-bound\nTime: 9.1 s\n", True, True),
        ("Verdict: gpu-bound Time:   1,200 s\n", False, True),
        ("...\nTime: 8 s\n", False, True),
        ("...\nTime: 8 s\n", True, False),
        ("Verdict: memory-bound\n...\n", False, False),
        ("Verdict: gpu-bound\n", False, False),
        ("...\nbound\n...\n", False, False),
        ("...\nTime: 9.1 ms\n", False, False),
        ("Time: 9.1 s\n...\nVerdict: gpu-bound\n", False, False),
    ],
)
def test_only_numbers_and_spacing_may_differ(shown, exact, expected):
    assert agrees(shown, "Verdict: gpu-bound\nTime:    9.1 s\n", exact=exact) == expected


@pytest.mark.parametrize("page", sorted(PAGES.keys() - WITHOUT_EXAMPLE))
def test_a_page_opens_with_an_example_and_its_output(page):
    opening = text_of(page).partition("\n## ")[0]
    shows_output = any(shown for example in examples_in(opening) for _, shown in example.steps)
    assert shows_output or re.search("```python\n.*```text\n", opening, re.DOTALL)


@pytest.mark.parametrize("page", PAGES)
def test_every_example_is_run_or_says_why_not(page):
    examples = examples_in(text_of(page))
    assert len(examples) == text_of(page).count("```console")
    for example in examples:
        assert example.steps
        assert example.remarks.keys() <= {"skip", "needs", "exact", "add"}
        assert example.remarks.get("skip") != ""


def anchors_of(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(path):
    """Each relative link's file and anchor."""
    targets = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", FENCED.sub("", path.read_text("utf-8")))
    return [((path.parent / name).resolve() if name else path, anchor) for name, anchor in targets]


@pytest.mark.parametrize("path", [*PAGES.values(), REPOSITORY / "CHANGELOG.md"], ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links_of(path)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    linked = {target for target, _ in links_of(PAGES["README.md"])}
    assert [name for name, path in PAGES.items() if path not in linked] == ["README.md"]
