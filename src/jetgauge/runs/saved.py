"""What a saved run holds beside its CSV, and opening one again.

The JSON has the whole run. The plot's metadata has what was measured, the verdict and the rows' lengths, for
a CSV that is handed in with its plot alone. Each names its CSV by a checksum, and counts for no other.
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Union

import msgspec
import numpy as np

from jetgauge.diagnosis.assessment import Ruling
from jetgauge.diagnosis.rules import ADVICE
from jetgauge.loadgen.result import LoadResult
from jetgauge.model import quantities as q
from jetgauge.model.trace import Event, Subject, Trace, Values, row_lengths
from jetgauge.runs.run import Command, Run
from jetgauge.runs.work import Work
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import renamed

FORMAT, VERSION = "jetgauge-run", 1
LARGEST_BYTES = 2**30
_PNG_KEY = "jetgauge"
_MOST_LENGTHS = 1_000_000  # Pillow reads up to 64 MiB of text from a picture

_Column = msgspec.Raw  # left as text until it is needed, since a list takes ten times the memory
_COLUMN = msgspec.json.Decoder(Union[float, List[Optional[float]]])  # one number is the same in every row


class Files(NamedTuple):
    csv: Path
    plot: Path
    json: Path

    @classmethod
    def beside(cls, csv: Path) -> "Files":
        return cls(csv, renamed(csv, ending=".png"), renamed(csv, ending=".json"))


class _Stored(msgspec.Struct, omit_defaults=True):
    """All that a Run is made from. The document's other keys are its results, for people and scripts."""

    csv_sha256: str
    subject: Subject
    times: _Column
    lengths: _Column
    series: Dict[str, _Column]  # by their quantities' keys, in their units
    extra: Dict[str, _Column] = {}
    started_at: Optional[float] = None
    notes: List[str] = []
    command: Optional[Command] = None
    load: Optional[LoadResult] = None
    interrupted: bool = False
    ruling: Optional[Ruling] = None
    events: List[Event] = []
    work: Work = msgspec.field(default_factory=Work)


_STORED = msgspec.json.Decoder(_Stored)  # made before a burn-in's threads meet the type together


class _Document(msgspec.Struct):
    format: str
    version: int
    run: msgspec.Raw = msgspec.Raw()


class _PlotFacts(msgspec.Struct):
    csv_sha256: str
    platform: str
    gpu_name: Optional[str] = None
    module: Optional[str] = None
    power_mode: Optional[str] = None
    origin: Optional[str] = None
    started_at: Optional[float] = None
    recorded_verdict: Optional[str] = None  # from release 0.1: its name, a full stop, and its reason
    gpu: Optional[str] = None  # release 0.1 has it only at the end of `origin`
    ruling: Optional[Ruling] = None
    lengths: Dict[int, float] = {}  # by row, where the times alone would give another


def checksum(csv: Path) -> str:
    """Git and Windows may have changed the line ends."""
    digest = hashlib.sha256()
    with csv.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block.replace(b"\r", b""))
    return digest.hexdigest()


def document(run: Run, results: Dict[str, Any], csv_sha256: str) -> List[bytes]:
    """The JSON, in pieces."""
    head = msgspec.json.format(msgspec.json.encode({"format": FORMAT, "version": VERSION, **results}))
    return [head[: -len(b"\n}")], b',\n  "run": ', packed(run, csv_sha256), b"\n}\n"]


def packed(run: Run, csv_sha256: str = "") -> bytes:
    """All of a run as one line of JSON, for its file or for another process."""
    trace = run.trace
    stored = _Stored(
        csv_sha256,
        trace.subject,
        msgspec.Raw(msgspec.json.encode(trace.times.tolist())),
        _column(trace.lengths),
        {each.key: _column(np.round(values * each.unit.scale, 6)) for each, values in trace.series.items()},
        {header: _column(values) for header, values in trace.extra.items()},
        trace.started_at,
        trace.notes,
        run.command,
        run.load,
        run.interrupted,
        run.ruling,
        trace.events,
        run.work,
    )
    return msgspec.json.encode(stored)


def unpacked(line: bytes) -> Run:
    """Raises ValueError or msgspec's DecodeError for what `packed` did not make."""
    return _made_from(_STORED.decode(line))


def plot_metadata(run: Run, csv_sha256: str) -> Dict[str, str]:
    trace, subject = run.trace, run.trace.subject
    unusual = np.flatnonzero(np.abs(trace.lengths - row_lengths(trace.times)) > 5e-4)[:_MOST_LENGTHS]
    facts = _PlotFacts(
        csv_sha256,
        subject.platform,
        subject.gpu_name,
        subject.module,
        subject.power_mode,
        subject.origin,
        trace.started_at,
        None,
        subject.gpu,
        Ruling(run.verdict, run.assessment.reason, run.assessment.advice, run.assessment.cause),
        dict(zip(unusual.tolist(), trace.lengths[unusual].tolist())),
    )
    return {_PNG_KEY: msgspec.json.encode(facts).decode()}


def is_saved_run(path: Path) -> bool:
    """Whether it claims to be a run's JSON."""
    with suppress(OSError), path.open("rb") as file:
        return FORMAT.encode() in file.read(1000)
    return False


def open_document(path: Path) -> Run:
    stored = _read(path)
    if stored is None:
        raise JetgaugeError(f"{path} is not a run that jetgauge saved.", "Give the CSV or the log instead.")
    return _run(stored, path)


def open_beside(csv: Path) -> Optional[Run]:
    """The run, if this is its CSV, unchanged, and its JSON is with it."""
    path = Files.beside(csv).json
    stored = _read(path) if path.is_file() else None
    return _run(stored, path) if stored and stored.csv_sha256 == checksum(csv) else None


def with_plot_facts(trace: Trace, csv: Path) -> Run:
    """The run of a CSV's trace, with all that its plot knows, if the plot is of this very file."""
    plot = Files.beside(csv).plot
    if not plot.is_file():
        return Run(trace)
    from PIL import Image

    try:
        with Image.open(plot, formats=["PNG"]) as picture:
            facts = msgspec.json.decode(picture.info.get(_PNG_KEY, "").encode(), type=_PlotFacts)
    except (OSError, ValueError, msgspec.DecodeError, Image.DecompressionBombError):
        return Run(trace)  # somebody else's picture
    if facts.csv_sha256 != checksum(csv):
        return Run(trace)
    index = re.search(r"(?:^GPU|, gpu) (\d+)(?:,|$)", facts.origin or "")
    trace.subject = Subject(
        module=facts.module,
        gpu=facts.gpu or (index[1] if index else None),
        gpu_name=facts.gpu_name,
        power_mode=facts.power_mode,
        origin=None if index and not index.start() else facts.origin,
    )
    trace.subject.platform, trace.started_at = facts.platform, facts.started_at
    for row, seconds in facts.lengths.items():
        if 0 <= row < len(trace) and seconds > 0:
            trace.lengths[row] = seconds
    name, _, reason = (facts.recorded_verdict or "").partition(". ")
    rulings = (Ruling(verdict, reason, advice) for verdict, advice in ADVICE.items() if str(verdict) == name)
    return Run(trace, ruling=facts.ruling or next(rulings, None))


def _column(values: Values) -> _Column:
    is_constant = len(values) and (values == values[0]).all()
    return msgspec.Raw(msgspec.json.encode(float(values[0]) if is_constant else values.tolist()))


def _read(path: Path) -> Optional[_Stored]:
    """None for somebody else's JSON."""
    try:
        with path.open("rb") as file:
            if FORMAT.encode() not in file.read(1000):
                return None
        if path.stat().st_size > LARGEST_BYTES:
            raise JetgaugeError(f"{path} is past the limit of 1 GiB.", "Move it away, and analyze its CSV.")
        found = msgspec.json.decode(path.read_text("utf-8-sig"), type=_Document)
        if found.format == FORMAT and found.version > VERSION:
            raise JetgaugeError(
                f"{path} is a run of version {found.version}.", "Upgrade jetgauge to read it."
            )
        return _STORED.decode(found.run) if found.format == FORMAT else None
    except OSError as error:
        raise JetgaugeError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _damaged(path, error) from error


def _run(stored: _Stored, path: Path) -> Run:
    try:
        return _made_from(stored)
    except (ValueError, msgspec.DecodeError) as error:
        raise _damaged(path, error) from error


def _made_from(stored: _Stored) -> Run:
    def decoded(column: _Column) -> Values:
        return np.array(_COLUMN.decode(column), float)

    times = np.atleast_1d(decoded(stored.times))

    def values(column: _Column) -> Values:
        found = decoded(column)
        if found.shape not in ((), times.shape):
            raise ValueError("its columns differ in length")
        return np.full(len(times), found)

    lengths = values(stored.lengths)
    if not (np.all(lengths > 0) and np.all(np.diff(times) > 0)):
        raise ValueError("its rows are out of order, or have no length")
    series = {
        each: values(stored.series[each.key]) / each.unit.scale
        for each in q.COLUMNS
        if each.key in stored.series
    }
    extra = {header: values(column) for header, column in stored.extra.items()}
    trace = Trace(times, lengths, series, stored.subject, stored.started_at, extra, stored.notes)
    trace.events = stored.events
    return Run(trace, stored.command, stored.load, stored.interrupted, stored.ruling, work=stored.work)


def _damaged(path: Path, cause: object) -> JetgaugeError:
    return JetgaugeError(f"{path} is damaged: {cause}.", "Move it away, and analyze its CSV by itself.")
