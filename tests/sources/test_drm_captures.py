"""Files of real cards. They are other people's, so they lie beside the checkout, if they are there at all."""

import csv

import pytest

from jetgauge.sources.drm.clients import parse_client
from support.boards import read
from support.processes import CAPTURES, needs_captures

pytestmark = needs_captures
INTEGRATED = ("phoenix", "strixpoint", "vangogh", "cometlake", "tigerlake")


def test_every_card():
    with (CAPTURES / "drm/expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == len(list(CAPTURES.glob("drm/*.json"))) == 15
    for row in rows:
        name, driver = row.pop("file"), row.pop("driver")
        known = {key: float(text) for key, text in row.items() if text}
        reading = read(CAPTURES / "drm" / name, "auto")
        (gpu,), integrated = reading.gpus.values(), any(word in name for word in INTEGRATED)
        assert (gpu.driver, gpu.integrated, list(reading.sources)) == (driver, integrated, ["drm"]), name
        for kind in ("used", "total"):  # an APU's two pools are one
            if integrated and f"vram_{kind}_bytes" in known:
                known[f"vram_{kind}_bytes"] += known[f"gtt_{kind}_bytes"]
        known["joules"] = known.get("energy1_joules") or known.get("energy2_joules")
        sensor, fan = reading.temperatures.get("gpu0"), reading.fans.get("gpu0")
        found = {
            "busy_percent": (gpu.utilization_ratio, 100),  # Intel's takes two instants
            "memory_busy_percent": (gpu.memory_busy_ratio, 100),
            "vram_used_bytes": (gpu.memory_used_bytes, 1),
            "vram_total_bytes": (gpu.memory_total_bytes, 1),
            "clock_mhz": (gpu.clock.hertz, 1e-6),
            "memory_clock_mhz": (None if integrated else gpu.memory_clock.hertz, 1e-6),
            "power_average_watts": (gpu.power_watts, 1),
            "limit_watts": (gpu.power_limit_watts, 1),
            "joules": (gpu.energy_joules, 1),
            "celsius": (sensor and sensor.celsius, 1),
            "fan1_rpm": (fan and fan.rpm, 1),
        }
        ours = {key: value and value * scale for key, (value, scale) in found.items()}
        assert ours == pytest.approx({key: known.get(key) for key in found}), name
        assert all(each.celsius for each in reading.temperatures.values()), name


@pytest.mark.parametrize(
    ("driver", "client", "engine", "busy", "capacities", "memory"),
    [
        ("amdgpu", 217, "gfx", 107322799, {}, {"vram": 2117632, "gtt": 8388608}),
        ("i915", 7, "render", 9288864723, {"video": 2}, {}),
        ("xe", 3, "rcs", 28257900, {"vcs": 2, "vecs": 2, "ccs": 4}, {"vram0": 24567808, "gtt": 196608}),
        ("panfrost", 14, "fragment", 1846584880, {}, {"memory": 37371904}),
        ("panthor", 10, "panthor", 111110952750, {}, {"memory": 16875520}),
    ],
)
def test_every_fdinfo(driver, client, engine, busy, capacities, memory):
    found = parse_client((CAPTURES / f"fdinfo/{driver}.txt").read_text(), 1.0)
    assert (found.driver, found.id, found.engines[engine].busy) == (driver, client, busy)
    assert found.engines[engine].elapsed == (7655183225 if driver == "xe" else 1e9)
    assert (found.address is None) == driver.startswith("pan")
    assert {name: each.capacity for name, each in found.engines.items() if each.capacity > 1} == capacities
    assert {region: size for region, size in found.memory.items() if size} == memory
