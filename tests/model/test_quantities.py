"""One row of the table of quantities, and the shape of the package."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jetgauge
from jetgauge.model import quantities as q
from jetgauge.sampling.sampler import open_sampler
from jetgauge.traces.recorder import trace_from_readings
from support.boards import BOARDS, build
from support.cards import CARD

PACKAGE = Path(jetgauge.__file__).parent
ROW = """
FAN = Quantity("fan_percent", "fanPct", "Fan drive", PERCENT, "How hard the fan is driven",
               [Pick("fan_pwm_ratio")], "max", live=Live(9, "Fan", "Fan drive", "teal"))
"""
EVERYWHERE = """
import pathlib, msgspec
from click.testing import CliRunner
from jetgauge.cli.main import main
from jetgauge.views.gauges import page_state
from jetgauge.sampling.sampler import open_sampler

def output(words):
    return CliRunner().invoke(main, words, catch_exceptions=False).output

assert "Fan drive" in output("record --demo --duration 1 --columns all -o a.csv --report a.html")
assert "fanPct" in pathlib.Path("a.csv").read_text() and "Fan drive" in pathlib.Path("a.html").read_text()
pathlib.Path("a.csv").rename("alone.csv")
assert all("fan_percent" in output(f"analyze {name} --json") for name in ("a.json", "alone.csv"))
assert "Fan drive, mean" in output("analyze a.json alone.csv") and " Fan " in output("top --demo")
with open_sampler(demo=True) as sampler:
    assert b"Fan drive" in msgspec.json.encode(page_state(sampler.latest(), None))
"""


def test_one_new_row_shows_everywhere(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "jetgauge", ignore=shutil.ignore_patterns("__pycache__"))
    table = tmp_path / "jetgauge/model/quantities.py"
    table.write_text(table.read_text().replace("# fmt: on\n", f"{ROW}# fmt: on\n"))
    subprocess.run([sys.executable, "-c", EVERYWHERE], check=True)


@pytest.mark.parametrize("board", [*BOARDS, "a card"])
def test_an_instant_and_a_trace_agree_on_every_quantity(tmp_path, board):
    with open_sampler("kernel", build(board if board in BOARDS else "orin-nano", tmp_path)) as sampler:
        reading = sampler.latest()
    reading.gpus = {"0": CARD} if board == "a card" else reading.gpus
    trace = trace_from_readings([reading] * 2, 1.0)
    instant = {each: each.of(reading, "0") for each in q.COLUMNS if each is not q.OVERCURRENT_EVENTS}
    assert sum(value is not None for value in instant.values()) >= 8
    for quantity, value in instant.items():
        expected = float("nan") if value is None else value * quantity.unit.scale
        assert trace.cells(quantity)[0] == pytest.approx(
            expected, abs=0.51 * 10**-quantity.decimals, nan_ok=True
        )
