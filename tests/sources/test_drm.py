"""The drm source on synthetic trees, with a clock that the test moves."""

import time
from contextlib import closing

import pytest

from jetgauge.model.reading import ASLEEP, LEFT_ALONE, Clock, Fan, Temperature
from jetgauge.sources.drm import DrmReader, card
from jetgauge.sources.simulated.layout import write_files
from jetgauge.sources.tree import FolderTree
from support.boards import drm, put, remove
from support.boards.drm import (
    AMD_ADDRESS,
    APU_ADDRESS,
    ARC_ADDRESS,
    GIB,
    HWMON,
    IDLE_FILES,
    MIB,
    card_path,
    fdinfo,
    open_gpu,
)

STATUS = card_path("device/power/runtime_status")
MAY_SLEEP = {card_path("device/power/control"): "auto"}


class Watched(FolderTree):
    def __init__(self, root):
        super().__init__(root)
        self.reads = []

    def text(self, path):
        self.reads.append((time.monotonic(), path))
        return super().text(path)


class Bench:
    def __init__(self, root):
        self.root, self.now = root, 1000.0

    def start(self, *cards):
        self.root = drm.machine(self.root, *cards)
        self.tree = Watched(self.root)
        self.reader = DrmReader(self.tree)
        return self

    def read(self, seconds=0.0):
        """A reading so much later, with each GPU's load filled in."""
        self.now += seconds
        reading = self.reader.read()
        for index, each in self.reader.cards.items():
            reading.gpus[index].utilization_ratio = each.load(self.tree)
        return reading

    def gpu(self, seconds=0.0):
        return self.read(seconds).gpus["0"]

    def shares(self, seconds):
        return {each.pid: each.gpu_utilization_ratio for each in self.read(seconds).processes}

    def put(self, name, content):
        put(self.root, card_path(name), content)

    def close(self):
        self.tree.close()


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with closing(Bench(tmp_path)) as bench:
        monkeypatch.setattr(time, "monotonic", lambda: bench.now)
        monkeypatch.setattr(card, "PCI_NAMES", (tmp_path / "absent", tmp_path / "pci.ids"))
        yield bench


def test_an_amd_card(bench):
    reading = bench.start(drm.bystander("ast", 0), drm.radeon_rx(3), drm.bystander("nvidia", 1)).read()
    ((index, gpu),) = reading.gpus.items()
    assert (index, gpu.name, gpu.address, gpu.is_card) == ("0", "AMD GPU (1002:73df)", AMD_ADDRESS, True)
    assert (gpu.utilization_ratio, gpu.memory_busy_ratio) == (0.96, 0.12)
    assert (gpu.clock, gpu.memory_clock) == (Clock(2310e6, max_hertz=2500e6), Clock(1e9, max_hertz=1124e6))
    assert (gpu.memory_used_bytes, gpu.memory_total_bytes) == (3 * GIB, 12 * GIB)
    assert (gpu.power_watts, gpu.power_limit_watts) == (187.5, 250)
    assert reading.temperatures == {
        "gpu0": Temperature(61, 100, 105),
        "gpu0_junction": Temperature(78, 110, 115),
    }
    assert reading.fans == {"gpu0": Fan(0.4, 1400)}


def test_a_card_has_the_name_that_lspci_gives(bench, tmp_path):
    (tmp_path / "pci.ids").write_text(
        "# comment\n1001  Another\n\t73df  Not this\n1002  AMD\n# comment\n\n\t73de  Nor this\n"
        "\t73df  Navi 22 [Radeon RX 6700 XT]\n\t\t1043 16c2  A board\n8086  Intel\n\t56a1  Plain name\n"
    )
    gpus = bench.start(drm.radeon_rx(), drm.arc("xe", 1)).read().gpus
    assert {gpu.name for gpu in gpus.values()} == {"AMD Radeon RX 6700 XT", "Intel Plain name"}


def test_an_apu_counts_the_ram_beside_its_small_reservation(bench):
    gpu = bench.start(drm.apu()).gpu()
    assert (gpu.integrated, gpu.power_watts, gpu.clock.hertz, gpu.memory_clock.hertz) == (
        True,
        14.25,
        0,
        800e6,
    )
    assert (gpu.memory_used_bytes, gpu.memory_total_bytes) == (2548 * MIB, 8704 * MIB)


def test_an_apu_that_may_stick_at_full_load_is_believed_once_it_has_moved(bench):
    assert bench.start(drm.apu(pci_id="1002:15D8")).gpu().utilization_ratio is None
    for percent in (30, 100):
        bench.put("device/gpu_busy_percent", percent)
        assert bench.gpu(1).utilization_ratio == percent / 100


def test_the_radeon_driver_has_no_load_and_tells_only_where_it_shuts_down(bench):
    reading = bench.start(drm.old_radeon()).read()
    gpu = reading.gpus["0"]
    assert (gpu.utilization_ratio, gpu.power_watts, gpu.clock.hertz, gpu.is_card) == (None, None, 450e6, True)
    assert reading.temperatures == {"gpu0": Temperature(40, None, 120)}


@pytest.mark.parametrize("garbage", ["", "N/A", "-1", str(2**64 - 1), "\x1b[2J"])
def test_garbage_costs_only_its_own_figure(bench, garbage):
    bench.start(drm.radeon_rx())
    for name in ("device/gpu_busy_percent", "device/pp_dpm_sclk", f"{HWMON}/power1_average"):
        bench.put(name, garbage)
    gpu = bench.gpu()
    assert (gpu.utilization_ratio, gpu.power_watts, gpu.clock) == (None, None, Clock(2310e6))


@pytest.mark.parametrize(("driver", "channel"), [("i915", 1), ("xe", 2)])
def test_an_intel_card_has_its_load_and_power_from_counters(bench, driver, channel):
    gpu = bench.start(drm.arc(driver)).gpu()
    assert (gpu.utilization_ratio, gpu.power_watts, gpu.energy_joules) == (None, None, 700)
    bench.put(IDLE_FILES[driver], 5600)
    bench.put(f"{HWMON}/energy{channel}_input", 780_000_000)
    reading = bench.read(2)
    gpu = reading.gpus["0"]
    assert (gpu.utilization_ratio, gpu.power_watts, gpu.energy_joules) == (0.7, 40, 780)
    assert (gpu.clock, gpu.power_limit_watts, gpu.is_card) == (Clock(1500e6, 300e6, 2e9, 2e9), 95, True)
    assert gpu.throttled == {"power": True, "thermal": False}
    assert (reading.temperatures, reading.fans) == ({"gpu0": Temperature(66)}, {"gpu0": Fan(rpm=900)})


@pytest.mark.parametrize("microjoules", [5_000_000, 262_000_000_000])
def test_a_reset_of_the_energy_counter_is_neither_power_nor_energy(bench, microjoules):
    bench.start(drm.arc("i915")).read()
    bench.put(f"{HWMON}/energy1_input", microjoules)
    assert ((gpu := bench.gpu(1)).power_watts, gpu.energy_joules) == (None, 700)
    bench.put(f"{HWMON}/energy1_input", microjoules + 20_000_000)
    assert ((gpu := bench.gpu(1)).power_watts, gpu.energy_joules) == (20, 720)


@pytest.mark.parametrize("name", ["rc6_enable", "rps_act_freq_mhz"])
def test_an_idle_counter_that_does_not_count_is_no_full_load(bench, name):
    bench.start(drm.iris("i915"), {card_path(f"gt/gt0/{name}"): 0}).read()
    assert bench.gpu(1).utilization_ratio is None


def test_i915_on_an_older_kernel(bench):
    own = {path: text for path, text in drm.iris("i915").items() if "/gt/" not in path}
    bench.start(own, {card_path("gt_act_freq_mhz"): 900, card_path("power/rc6_residency_ms"): 100}).read()
    bench.put("power/rc6_residency_ms", 850)
    gpu = bench.gpu(1)
    assert (gpu.utilization_ratio, gpu.clock.hertz, gpu.integrated, gpu.throttled) == (0.25, 900e6, True, {})


def test_cards_come_before_integrated_gpus_and_after_nvidias_and_keep_their_numbers(bench):
    nvidia = {"/sys/bus/pci/drivers/nvidia/0000:01:00.0/x": "", "/sys/bus/pci/drivers/nvidia/bind": ""}
    bench.start(drm.iris("xe", 0), drm.radeon_rx(1), nvidia)
    assert {index: gpu.driver for index, gpu in bench.read().gpus.items()} == {"1": "amdgpu", "2": "xe"}
    remove(bench.root, card_path("device/uevent", 1))
    assert {index: gpu.driver for index, gpu in bench.read(6).gpus.items()} == {"2": "xe"}


SLEEPERS = {
    "amdgpu": (drm.radeon_rx(), AMD_ADDRESS, 5),
    "i915": (drm.arc("i915"), ARC_ADDRESS, 10),
    "xe": (drm.arc("xe"), ARC_ADDRESS, 1),
}


@pytest.mark.parametrize("was_awake", [False, True])
@pytest.mark.parametrize("driver", SLEEPERS)
def test_nothing_but_its_power_state_is_read_from_a_sleeping_card(bench, driver, was_awake):
    files, address, _ = SLEEPERS[driver]
    bench.start(files, MAY_SLEEP, drm.apu(1))
    open_gpu(bench.root, 50, "holder", fdinfo(driver, 1, address))
    open_gpu(bench.root, 60, "desktop", fdinfo("amdgpu", 2, APU_ADDRESS), node="/dev/dri/card1")
    if was_awake:
        bench.read()
    put(bench.root, STATUS, "suspended")
    bench.tree.reads.clear()
    for _ in range(30):
        reading = bench.read(2)
    gpu, paths = reading.gpus["0"], {path for _, path in bench.tree.reads}
    # `uevent` is the kernel's own record of which driver is bound, and asks the card nothing.
    assert {path for path in paths if "card0" in path} == {STATUS, card_path("device/uevent")}
    assert {path for path in paths if "fdinfo" in path} == {"/proc/60/fdinfo/5"}
    assert (gpu.rest, gpu.utilization_ratio, gpu.power_watts, gpu.clock.hertz) == (ASLEEP, 0, None, None)
    assert list(reading.temperatures) == ["gpu1"]
    put(bench.root, STATUS, "active")
    assert bench.gpu(1).clock.hertz


@pytest.mark.parametrize("works", [False, True])
def test_a_radeon_that_has_just_woken_is_believed_only_if_a_process_works(bench, works):
    files, address, _ = SLEEPERS["amdgpu"]
    bench.start(files)
    put(bench.root, STATUS, "suspended")
    bench.read()
    put(bench.root, STATUS, "active")
    bench.put("device/gpu_busy_percent", 80)
    loads = []
    for second in range(0, 20, 2):
        open_gpu(
            bench.root, 50, "job", fdinfo("amdgpu", 1, address, engine_gfx=f"{works * second * 10**9} ns")
        )
        loads.append(bench.gpu(2).utilization_ratio)
    assert loads == ([None] + [0.8] * 9 if works else [None] * 7 + [0.8] * 3)


def idle_for(bench, driver, seconds, *, can_sleep=True):
    """Play the driver: it suspends once its delay passes with no read that reaches the card."""
    delay, began, gpus = SLEEPERS[driver][2], bench.now, []
    harmless = ("/power/", "/uevent", "/card0-", *(["fdinfo"] if driver != "xe" else []))
    bench.put("device/gpu_busy_percent", 0)
    while bench.now < began + seconds:
        bench.put(IDLE_FILES.get(driver, "unused"), round((bench.now + 0.5) * 1000))
        gpus.append(bench.gpu(0.5))
        touched = next(
            at
            for at, path in reversed(bench.tree.reads)
            if ("card0" in path or "fdinfo" in path) and not any(word in path for word in harmless)
        )
        if can_sleep:
            put(bench.root, STATUS, "suspended" if bench.now - touched >= delay else "active")
    return gpus


@pytest.mark.parametrize("driver", SLEEPERS)
def test_an_idle_card_is_left_to_fall_asleep_and_stays_so(bench, driver):
    files, address, delay = SLEEPERS[driver]
    bench.start(files, MAY_SLEEP)
    open_gpu(bench.root, 50, "holder", fdinfo(driver, 1, address))
    gpus = idle_for(bench, driver, 40)
    assert {gpu.rest for gpu in gpus[2 * (delay + 6) :]} == {ASLEEP}
    assert {gpu.utilization_ratio for gpu in gpus if gpu.rest == LEFT_ALONE} == {None}


def test_a_card_that_does_not_fall_asleep_is_left_alone_ever_more_seldom(bench):
    gpus = idle_for(bench.start(drm.radeon_rx(), MAY_SLEEP), "amdgpu", 300, can_sleep=False)
    assert 0 < sum(gpu.rest == LEFT_ALONE for gpu in gpus) < 0.07 * len(gpus)


@pytest.mark.parametrize(
    "reason",
    [
        {card_path("device/power/control"): "on"},
        {card_path("device/power/autosuspend_delay_ms"): -1},
        {card_path("card0-DP-1/enabled"): "enabled", card_path("card0-DP-1/dpms"): "On"},
        {"/sys/class/kfd/kfd/proc/50/pasid": 1},
    ],
    ids=["forbidden", "no timer", "a display", "ROCm"],
)
def test_a_card_that_cannot_sleep_has_no_gaps(bench, reason):
    bench.start(drm.radeon_rx(), MAY_SLEEP, reason)
    open_gpu(bench.root, 50, "holder", fdinfo("amdgpu", 1, AMD_ADDRESS))
    assert {gpu.utilization_ratio for gpu in idle_for(bench, "amdgpu", 20, can_sleep=False)} == {0}


def test_a_process_that_starts_to_work_ends_the_pause(bench):
    bench.start(drm.radeon_rx(), MAY_SLEEP, {card_path("device/power/autosuspend_delay_ms"): 60_000})
    open_gpu(bench.root, 50, "game", fdinfo("amdgpu", 1, AMD_ADDRESS))
    assert idle_for(bench, "amdgpu", 20, can_sleep=False)[-1].rest == LEFT_ALONE
    bench.put("device/gpu_busy_percent", 80)
    open_gpu(bench.root, 50, "game", fdinfo("amdgpu", 1, AMD_ADDRESS, engine_gfx="900000000 ns"))
    assert bench.gpu(2).utilization_ratio == 0.8


def ns(seconds):
    return f"{round(seconds * 1e9)} ns"


# Each client is 40% busy on its busiest engine, and holds 64 MiB where it counts.
CLIENTS = {
    "amdgpu": (
        drm.radeon_rx(),
        lambda t: fdinfo(
            "amdgpu", 9, AMD_ADDRESS, engine_gfx=ns(0.1 * t),
            **({"engine_compute": ns(0.4 * t)} if t else {}),
            memory_vram="65536 KiB", resident_vram="64 MiB", resident_gtt="9 MiB", total_vram="900 MiB",
        ),
    ),
    "apu": (
        drm.apu(),
        lambda t: fdinfo(
            "amdgpu", 9, APU_ADDRESS, engine_gfx=ns(0.4 * t),
            memory_vram="4096 KiB", memory_gtt="61440 KiB", memory_cpu="999 KiB",
        ),
    ),
    "i915": (
        drm.iris("i915"),
        lambda t: fdinfo(
            "i915", 9, drm.IRIS_ADDRESS, engine_render=ns(0.3 * t), engine_video=ns(0.8 * t),
            engine_capacity_video=2, resident_system0=64 * MIB,
        ),
    ),
    "xe": (
        drm.arc("xe"),
        lambda t: fdinfo(
            "xe", 9, ARC_ADDRESS, cycles_ccs=1600 * t, total_cycles_ccs=77_000 + 1000 * t,
            engine_capacity_ccs=4, resident_vram0="64 MiB", resident_system="5 MiB",
        ),
    ),
    **{
        card_driver: (
            drm.edge(card_driver),
            lambda t, driver=driver, engine=engine: fdinfo(
                driver, 9, resident_memory="64 MiB", total_memory="99 MiB",
                **{f"engine_{engine}": ns(0.4 * t), f"cycles_{engine}": 5 * t, f"maxfreq_{engine}": "8 Hz"},
            ),
        )
        for card_driver, driver, engine in (
            ("panfrost", "panfrost", "vertex-tiler"), ("panthor", "panthor", "panthor"),
            ("v3d", "v3d", "csd"), ("msm_dpu", "msm", "gpu"),
        )
    },
}  # fmt: skip


@pytest.mark.parametrize("kind", CLIENTS)
def test_each_drivers_clients(bench, kind):
    files, text_at = CLIENTS[kind]
    bench.start(files)
    open_gpu(bench.root, 50, "model", text_at(0))
    assert bench.shares(0) == {50: None}
    open_gpu(bench.root, 50, "model", text_at(2))
    (process,) = bench.read(2).processes
    assert (process.name, process.gpu_utilization_ratio, process.gpu_memory_bytes) == ("model", 0.4, 64 * MIB)


def test_a_client_counts_once_and_for_the_process_that_opened_it(bench):
    def show(seconds):
        shared, second = (fdinfo("amdgpu", n, AMD_ADDRESS, engine_gfx=ns(seconds)) for n in (1, 2))
        open_gpu(bench.root, 1, "systemd", shared, start_ticks=1)
        open_gpu(bench.root, 40, "sleep", shared, start_ticks=900)
        for descriptor, text in enumerate((shared, shared, second)):
            open_gpu(bench.root, 700, "compositor", text, descriptor=descriptor, start_ticks=500)
        open_gpu(bench.root, 800, "impostor", shared.replace("id:\t1", "id:\t3"), node="/home/dri/card0")

    bench.start(drm.radeon_rx())
    show(0)
    bench.read()
    show(0.5)
    assert bench.shares(2) == {700: 0.5}


def test_a_counter_that_steps_back_counts_only_once_it_has_caught_up(bench):
    bench.start(drm.radeon_rx())
    shares = []
    for seconds in (10, 9, 10.5):
        open_gpu(bench.root, 50, "game", fdinfo("amdgpu", 1, AMD_ADDRESS, engine_gfx=ns(seconds)))
        shares.append(bench.shares(2)[50])
    assert shares == [None, 0, 0.25]


def test_work_that_the_driver_does_not_count_is_unknown_and_not_zero(bench):
    bench.start(drm.radeon_rx(), drm.edge("panfrost", 1), {"/sys/class/kfd/kfd/proc/50/pasid": 1})
    open_gpu(bench.root, 50, "rocm", fdinfo("amdgpu", 1, AMD_ADDRESS))
    open_gpu(bench.root, 51, "resting", fdinfo("amdgpu", 2, AMD_ADDRESS))
    open_gpu(bench.root, 52, "unprofiled", fdinfo("panfrost", 1), node="/dev/dri/card1")
    bench.read()
    assert bench.shares(2) == {50: None, 51: 0, 52: None}


def test_processes_are_found_when_they_start_or_open_the_gpu_late_and_dropped_when_they_close_it(bench):
    bench.start(drm.radeon_rx(), {"/proc/50/comm": "notebook"}).read()
    open_gpu(bench.root, 50, "notebook", fdinfo("amdgpu", 1, AMD_ADDRESS))
    open_gpu(bench.root, 51, "new", fdinfo("amdgpu", 2, AMD_ADDRESS))
    assert set(bench.shares(2)) == {51}
    assert set(bench.shares(8)) == {50, 51}
    remove(bench.root, "/proc/51/fd/5")
    assert set(bench.shares(2)) == {50}


@pytest.mark.parametrize(("is_root", "load"), [(True, 0.4), (False, None)])
def test_a_mali_has_a_load_only_where_every_process_can_be_seen(bench, is_root, load):
    files, text_at = CLIENTS["panthor"]
    bench.start(files, {"/proc/2/comm": "kthreadd", STATUS: "suspended"})
    if is_root:
        open_gpu(bench.root, 1, "init", "", node="/dev/null")
    for seconds in (0, 2):
        open_gpu(bench.root, 50, "model", text_at(seconds))
        gpu = bench.gpu(seconds)
    assert (gpu.name, gpu.utilization_ratio) == ("Arm GPU (panthor)", load)
    assert gpu.clock == Clock(600e6, None, 800e6, 800e6)


def test_v3d_has_its_load_from_its_busiest_queue(bench):
    bench.start(drm.edge("v3d"))
    for now in (5 * 10**9, 7 * 10**9):
        rows = [
            f"{name}\t{now}\t9\t{now * tenths // 10}" for name, tenths in (("bin", 1), ("csd", 6), ("cpu", 9))
        ]
        write_files(
            bench.root, {card_path("device/gpu_stats"): "\n".join(["queue\ttimestamp\tjobs\truntime", *rows])}
        )
        gpu = bench.gpu(2)
    assert gpu.utilization_ratio == 0.6
