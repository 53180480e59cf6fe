from jetgauge.api import (
    JetgaugeError,
    Measurement,
    NamedPhase,
    Phase,
    Reading,
    Run,
    Verdict,
    analyze,
    measure,
    read,
)

__version__: str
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
