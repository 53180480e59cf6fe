"""jtop's samples in the shapes that the service cannot give on a machine that is no Jetson."""

import json

import msgspec
import pytest

from jetgauge.model.reading import Clock, Engine, Gpu, Rail
from jetgauge.sources.jtop.figures import Translator
from jetgauge.sources.tree import open_tree
from support.processes import REPOSITORY


@pytest.fixture
def translate(tmp_path):
    translator, uptimes = Translator(open_tree(tmp_path)), iter(range(100, 200))
    return lambda **sample: translator.reading({"uptime": next(uptimes), **sample})


def test_a_sample_from_a_real_orin_nano(translate):
    path = REPOSITORY.parent / "shared/captures/boards/jtop-orin-nano-4gb-jp6.2.json"
    if not path.exists():
        pytest.skip("the recorded sample is not here")
    sample = {**json.loads(path.read_text()), "version": "4.3.2"}
    translate(**sample)
    reading = translate(**sample)
    assert (reading.board.module, reading.board.l4t) == ("Jetson Orin Nano 4GB", "36.4.3")
    assert (reading.board.power_mode, reading.board.clocks_pinned) == ("25W", False)
    assert (reading.gpus["0"].utilization_ratio, reading.gpus["0"].clock) == (
        0.048,
        Clock(306e6, 306e6, 1020e6),
    )
    assert reading.rails["VDD_IN"] == Rail(5.133, 4.936, 1.04, 5.232)
    assert reading.board_power_watts == 5.133
    assert sorted(reading.temperatures) == ["cpu", "gpu", "soc0", "soc1", "soc2", "tj"]
    assert reading.cpus["5"].utilization_ratio == 0.03
    assert (reading.processes[0].name, reading.processes[0].gpu_memory_bytes) == ("Xorg", 27064 * 1024)
    assert sample["board"]["hardware"]["Serial Number"] + '"' not in msgspec.json.encode(reading).decode()


def test_every_key_is_optional(translate):
    bare = {"gpu": {"gpu": {}}, "cpu": {"cpu": [{"online": True}]}, "memory": {"RAM": {}, "EMC": {"cur": 1}}}
    reading = translate(**bare, fan={"pwmfan": {}}, temperature={"cpu": {}}, engine={"JP": {"VIC": {}}})
    assert reading.gpus == {"0": Gpu(integrated=True)}
    assert reading.memory.clock == Clock()
    assert (reading.fans, reading.temperatures, reading.engines, reading.board_power_watts) == (
        {},
        {},
        {},
        None,
    )


@pytest.mark.parametrize(("cur", "top"), [(945, 1575), (945_000, 1_575_000)])
def test_thor_has_clocks_in_either_unit_and_no_load_until_nvml_shows_life(translate, cur, top):
    def gpu(load):
        freq = {"cur": cur, "max": top, "min": 315_000, "GPC": [945_000], "governor": "nvml"}
        sample = {"Thor": {"status": {"load": load}, "freq": freq, "power_control": "nvml"}}
        return translate(gpu=sample).gpus["0"]

    assert [gpu(load).utilization_ratio for load in (0.0, 40.0, 0.0)] == [None, 0.4, 0.0]
    assert gpu(0.0).clock == Clock(945e6, 315e6, 1575e6)


def test_thors_total_is_vin_or_unknown_and_its_vic_has_a_load(translate):
    rails = {name: {"power": 10_000} for name in ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0")}
    assert translate(power={"rail": rails, "tot": {"power": 30_000}}).board_power_watts is None
    assert translate(power={"rail": rails, "tot": {"power": 42_000, "name": "VIN"}}).board_power_watts == 42
    engines = {"JP": {"VIC": {"online": None, "cur": None, "load": 12.0}}}
    assert translate(engine=engines).engines == {"vic": Engine(utilization_ratio=0.12)}


def test_core_load_is_unknown_while_jtop_gives_the_mean_since_boot(translate):
    busy = {"online": True, "user": 20.0, "nice": 0.0, "system": 5.0, "idle": 35.0}
    samples = [[busy, busy], [busy, busy], [busy, {"online": False}], [busy, {"online": False}]]
    loads = [translate(cpu={"cpu": cores}).cpus["0"].utilization_ratio for cores in samples]
    assert loads == [None, 0.25, None, 0.25]


@pytest.mark.parametrize(("l4t", "ceiling"), [("35.4.1", 2133e6), ("36.4.3", None), ("", None)])
def test_the_memory_clocks_ceiling_is_passed_on_only_where_jtop_knows_the_cap(translate, l4t, ceiling):
    reading = translate(board={"hardware": {"L4T": l4t}}, memory={"EMC": {"cur": 204_000, "max": 2_133_000}})
    assert reading.memory.clock.max_hertz == ceiling
