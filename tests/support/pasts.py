"""Made-up Readings of an Orin Nano, whose figures at each second can be worked out by hand."""

from jetgauge.model.reading import Board, Clock, Cpu, Gpu, Memory, Reading, SourceHealth, Temperature

ORIN_NANO = Board(module="Jetson Orin Nano 8GB", power_mode="25W", l4t="36.4.3")


def loaded_between(start, end):
    """A Reading for each second: 4.6 W at rest, 17 W under a memory load after `start` and up to `end`."""

    def reading_at(second):
        is_loaded, loaded_seconds = start < second <= end, min(max(second - start, 0), end - start)
        gpu = Gpu(
            integrated=True,
            utilization_ratio=float(is_loaded),
            utilization_peak_ratio=float(is_loaded),
            busy_seconds=float(loaded_seconds),
            observed_seconds=float(second),
            clock=Clock(1020e6 if is_loaded else 306e6, max_hertz=1020e6, rated_hertz=1020e6),
        )
        memory_clock = Clock(3199e6, max_hertz=3199e6, rated_hertz=3199e6)
        return Reading(
            time=1.8e9 + second,
            board=ORIN_NANO,
            gpus={"0": gpu},
            cpus={"0": Cpu(True, 0.3 if is_loaded else 0.02), "1": Cpu(True, 0.0)},
            memory=Memory(2**33, 2**31, clock=memory_clock, bandwidth_ratio=0.85 if is_loaded else 0.01),
            temperatures={"tj": Temperature(50.0, 99.0)},
            board_power_watts=17.0 if is_loaded else 4.6,
            sources={"kernel": SourceHealth(True)},
        )

    return reading_at
