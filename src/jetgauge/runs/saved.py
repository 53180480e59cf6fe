"""What a CSV was measured on. The lab's four columns have no room for it, so the plot's file holds it."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Dict, Optional

import msgspec

from jetgauge.model.trace import Trace

_PNG_KEY = "jetgauge"


class _Provenance(msgspec.Struct):
    csv_sha256: str
    platform: str
    gpu_name: Optional[str] = None
    module: Optional[str] = None
    power_mode: Optional[str] = None
    origin: Optional[str] = None
    started_at: Optional[float] = None
    recorded_verdict: Optional[str] = None


_FACTS = _Provenance.__struct_fields__[1:]


def plot_path(csv_path: Path) -> Path:
    """The 1 of `run.1` is no extension, and without it two runs would share a plot."""
    stem = csv_path.stem if csv_path.suffix[1:].isalpha() else csv_path.name
    return csv_path.with_name(f"{stem}.png")


def png_metadata(trace: Trace, csv_file: Path) -> Dict[str, str]:
    facts = _Provenance(_checksum(csv_file), **{name: getattr(trace, name) for name in _FACTS})
    return {_PNG_KEY: msgspec.json.encode(facts).decode()}


def with_provenance(trace: Trace, csv_path: Path) -> Trace:
    """The trace with its platform, start and verdict, if the plot beside the CSV is of this very file."""
    if not (csv_path.is_file() and plot_path(csv_path).is_file()):
        return trace
    from PIL import Image

    try:
        with Image.open(plot_path(csv_path), formats=["PNG"]) as plot:
            facts = msgspec.json.decode(plot.info.get(_PNG_KEY, "").encode(), type=_Provenance)
    except (OSError, ValueError, msgspec.DecodeError, Image.DecompressionBombError):
        return trace  # somebody else's picture
    if facts.csv_sha256 != _checksum(csv_path):
        return trace
    return replace(trace, **{name: getattr(facts, name) for name in _FACTS})


def _checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
