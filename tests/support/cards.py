"""The exporter's own routes, over made-up readings, such as that of a machine with discrete cards."""

from contextlib import ExitStack, contextmanager

from jetgauge.exporter import routes
from jetgauge.http.address import parse_address
from jetgauge.http.server import Server
from jetgauge.model.reading import Clock, Gpu, Reading, SourceHealth

CARD = Gpu(
    integrated=False, utilization_ratio=1.0, clock=Clock(1.4e9, max_hertz=1.98e9),
    memory_clock=Clock(2.6e9, max_hertz=2.6e9), memory_used_bytes=2**30, memory_total_bytes=2**36,
    memory_busy_ratio=0.3, power_watts=650, power_limit_watts=700, energy_joules=0,
    throttled={"power": True, "thermal": False}, activity_ratios={"sm": 0.9},
)  # fmt: skip


@contextmanager
def serving_cards(count):
    reading = Reading(
        gpus={str(index): CARD for index in range(count)}, sources={"nvml": SourceHealth(True, 0.1)}
    )
    with Server(parse_address("127.0.0.1:0")) as server:
        server.start(routes(lambda: reading))
        yield server


@contextmanager
def serving_many(latests):
    """An exporter for each of these functions, which give its reading. Yield their addresses."""
    with ExitStack() as stack:
        servers = [stack.enter_context(Server(parse_address("127.0.0.1:0"))) for _ in latests]
        for server, latest in zip(servers, latests):
            server.start(routes(latest))
        yield [server.url.partition("://")[2] for server in servers]
