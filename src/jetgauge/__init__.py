"""GPU monitoring, load generation and reports for NVIDIA Jetson boards.

with jetgauge.measure() as run:
    with run.phase("decode") as phase:
        phase.count(tokens=generate(prompt))
print(run.phases["decode"].joules_per["tokens"])
"""

from jetgauge.support.version import __version__ as __version__

__all__ = [
    "JetgaugeError",
    "Measurement",
    "NamedPhase",
    "Phase",
    "Reading",
    "Run",
    "Verdict",
    "analyze",
    "measure",
    "read",
]


def __getattr__(name: str) -> object:
    """The API is imported at its first use. `__init__.pyi` gives its types."""
    if name not in __all__:
        raise AttributeError(f"module 'jetgauge' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("jetgauge.api"), name)


def __dir__() -> "list[str]":
    return [*__all__, "__version__"]
