"""A machine with emulated GPUs, for every jetgauge that finds this file as its `sitecustomize`.

The real kernels run on the CPU, from kernels.so beside this file. Each GPU has a character: sound, hot (it
passes its limit once loaded), throttling (likewise its throttle point), wrong, stuck (in a driver call),
crashing, or slow (to start).

With $STAND_IN_CARDS, such as "sound,hot", the GPUs are cards behind NVML. Otherwise this is an Orin Nano as a
container sees it, whose serial number ends with its character.
"""

import ctypes
import os
import signal
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from jetgauge.loadgen import gpu, phase
from jetgauge.loadgen.gpu.workload import Workload
from jetgauge.sampling import sampler
from jetgauge.sources.simulated.layout import changing_files, fixed_files, mode_files, write_files
from jetgauge.sources.simulated.model import OrinNano
from support.emulated_gpu import EmulatedDevice

AFTER_SECONDS = 3  # of load, a character shows
CARDS = os.environ.get("STAND_IN_CARDS", "").split(",")
ADDRESSES = [f"0000:{0x17 + index:02x}:00.0" for index in range(len(CARDS))]
_MARKS = Path(os.environ.get("STAND_IN_MARKS") or tempfile.gettempdir())  # which every process sees
characters = list(CARDS)


def shows(index, *wanted):
    return characters[index] in wanted and (_MARKS / f"loaded-{index}").exists()


class Device(EmulatedDevice):
    def __init__(self, address=ADDRESSES[0]):
        super().__init__(ctypes.CDLL(str(Path(__file__).with_name("kernels.so"))))
        self.address, self.index, self.loaded_since = address, ADDRESSES.index(address), None
        if characters[self.index] == "slow":
            time.sleep(AFTER_SECONDS)
            (_MARKS / "slow-one-started").touch()

    @staticmethod
    def addresses():
        return [ADDRESSES[int(index)] for index in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]


def submit(workload, steps, real=Workload.submit):
    device = workload.device
    device.loaded_since = device.loaded_since or time.monotonic()
    if time.monotonic() - device.loaded_since > AFTER_SECONDS:
        (_MARKS / f"loaded-{device.index}").touch()
    if shows(device.index, "stuck"):
        time.sleep(3600)
    if shows(device.index, "crashing"):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(workload, steps)


def compare(workload, results, expected, real=Workload.compare):
    if shows(workload.device.index, "wrong"):
        word = results.part(0, 4)
        workload.device.upload(word, workload.device.download(word, np.uint32) ^ np.uint32(1))
    real(workload, results, expected)


def install_cards():
    from support import nvml

    def card(index):
        return nvml.h100(
            PciInfo_v3={"domain": 0, "bus": 0x17 + index, "device": 0},
            UtilizationRates={"gpu": 0, "memory": 0},
            PowerUsage=100_000 * (index + 1),
            Temperature=lambda: {0: 91 if shows(index, "hot") else 50 + index},
            CurrentClocksEventReasons=lambda: 0x20 * shows(index, "throttling"),
        )

    nvml.install([card(index) for index in range(len(CARDS))])


def install_board():
    serial = Path("/host/sys/firmware/devicetree/base/serial-number")
    characters[0] = serial.read_text().strip("\0\n").rpartition("-")[2] if serial.exists() else "sound"
    root, board, real = Path(tempfile.mkdtemp()), OrinNano(), sampler.choose_feeds
    write_files(
        root,
        {path: each for path, each in {**fixed_files(), **mode_files()}.items() if "/firmware/" not in path},
    )
    write_files(root, changing_files(board))

    def heat():
        while not shows(0, "hot", "throttling"):
            time.sleep(0.1)
        board.celsius = 103 if shows(0, "hot") else 99.5
        write_files(root, {**changing_files(board), "/sys/class/thermal/cooling_device1/cur_state": 1})

    threading.Thread(target=heat, daemon=True).start()
    sampler.choose_feeds = lambda source, _, *rest, **options: real("kernel", root, *rest, **options)


gpu.Device, Workload.submit, Workload.compare = Device, submit, compare
phase.BUSY_TOLERANCE = 1  # these GPUs share the test machine's cores
if CARDS[0]:
    install_cards()
else:
    install_board()
