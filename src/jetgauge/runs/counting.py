"""Counting the work that a command reports in its output, by a user's patterns or by those that we know."""

from __future__ import annotations

import itertools
import math
import re
import threading
from bisect import bisect_left
from typing import Iterable, Iterator, NamedTuple, Pattern

import numpy as np

from jetgauge.diagnosis.assessment import Cause, Ruling, Verdict
from jetgauge.diagnosis.evidence import BANDWIDTH_BOUND_FROM
from jetgauge.diagnosis.rules import ADVICE
from jetgauge.model import quantities as q
from jetgauge.model.modules import module_named
from jetgauge.model.reading import IDLE_BELOW
from jetgauge.model.trace import Trace, weighted_mean
from jetgauge.runs.run import Run
from jetgauge.runs.work import Work
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import without_terminal_codes

TOKENS, PROMPT_TOKENS, QUERIES = KNOWN_NAMES = ("tokens", "prompt_tokens", "queries")
_LONGEST_LINE_BYTES = 1 << 20  # ollama's last answer holds its whole context
_MOST_KEPT_BYTES = 1 << 24  # of reports; past that, their sum would be of a part
_MOST_UNREAD_BYTES, _BYTES_A_PIECE = 1 << 25, 150
_SPECULATIVE = "n_drafted"
_TOGETHER_SECONDS = 0.2  # reports this close are of the same stretch of work
_FEWEST_SECONDS, _EDGE_SECONDS = (
    1.0,
    0.5,
)  # of a stretch, to know its power; and the rows that may be another's
_LAST_ROWS = 6
_AMOUNT = re.compile(r"\s*([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][+-]?\d{1,2})?\s*", re.ASCII)

_WRITTEN_NUMBER = re.compile(r"\d+(,\d{3}(?!\d))*(\.\d+)?")
_N = r"\d{1,18}(?:[.,]\d{1,18})?"  # llama.cpp follows the locale
_GEN = r"(?P<count>\d{1,9})"
# Only the lines with one of these words are kept, so a pattern's next line is the next such one.
_WORDS = (
    "eval time", "eval count", "eval rate", "eval_count", "eval_duration", " t/s", " qps", "Walltime",
    "decode_rate", "±", '"n_prompt"', '"n_gen"', '"n_depth"', '"avg_ts"', _SPECULATIVE,
)  # fmt: skip
# fmt: off
_FORMATS = [(program, name, re.compile(pattern, re.MULTILINE)) for program, name, pattern in (
    ("llama-bench", TOKENS,
     rf"\| +(?P<test>(?P<prompt>pp(?! ?\d+\+))?(?:pp ?\d+\+)?(?:tg)? ?(?P<size>\d{{1,9}})"
     rf"(?: @ d\d+)?) \| +(?P<rate>{_N}) ±"),
    ("llama-bench", TOKENS,
     rf'"n_prompt": ?(?P<read>\d{{1,9}}),\s*"n_gen": ?(?P<size>\d{{1,9}}),\s*(?:"n_depth": ?(?P<depth>\d+),)?'
     rf'[^{{}}]{{0,400}}?"avg_ts": ?(?P<rate>{_N})'),
    ("llama.cpp", TOKENS,
     rf"(?P<prompt>prompt )?eval time = +(?P<ms>{_N}) ms / +{_GEN} (?:runs|tokens)"
     rf"(?:.{{0,60}}?, +(?P<rate>{_N}) tokens per)?"),
    ("llama.cpp", TOKENS, rf"(?:\[ (?P<prompt>Prompt)|\| Generation): +(?P<rate>{_N}) t/s"),
    ("ollama", TOKENS, rf"(?P<prompt>prompt )?eval count: +{_GEN} token.*\n.*eval rate: +(?P<rate>{_N})"),
    ("ollama", TOKENS,
     rf'"(?P<prompt>prompt_)?eval_count": ?{_GEN},\s*"(?:prompt_)?eval_duration": ?(?P<ns>\d{{1,18}})'),
    ("trtexec", QUERIES, rf"[Tt]hroughput: (?P<rate>{_N}) qps(?:.*\n.*Walltime: (?P<seconds>{_N}) s)?"),
    ("MLC", PROMPT_TOKENS,
     rf"(?:input={_GEN} output=\d+ )?prefill_time (?P<seconds>{_N}) sec, prefill_rate (?P<rate>{_N})"),
    ("MLC", TOKENS,
     rf"(?:output={_GEN} .{{0,99}}?)?decode_time (?P<seconds>{_N}) sec, decode_rate (?P<rate>{_N})"),
)]
# fmt: on


class Count(NamedTuple):
    name: str
    pattern: Pattern[str]  # its group holds an amount; with none, each match is one

    @classmethod
    def parse(cls, text: str) -> Count:
        name, _, regex = text.partition("=")
        if not regex or not re.fullmatch(r"[\w-]+", name):
            raise JetgaugeError(f"{text!r} is not NAME=REGEX.", r"Write it like 'frames=(\d+) frames'.")
        try:
            pattern = re.compile(regex)
        except (re.error, OverflowError, RecursionError) as error:
            raise JetgaugeError(f"{regex!r} is not a regular expression: {error}.") from error
        if pattern.groups > 1 or pattern.search(""):
            problem = "has several groups" if pattern.groups > 1 else "matches an empty line"
            raise JetgaugeError(
                f"{regex!r} {problem}.", "Put one group around the number, and write others as (?:...)."
            )
        return cls(name, pattern)


class _Report(NamedTuple):
    """A rate that a program printed."""

    place: int  # in the kept text, at its end
    program: str
    name: str
    rate: float
    items: float | None
    seconds: float | None  # of work that it speaks for, or at least
    test: str | None  # of llama-bench, whose rows do not add up
    is_summary: bool  # it gives no count, as when MLC repeats its lines as an average


class _Stretch(NamedTuple):
    watts: float | None
    busy: float | None


class Counter:
    """Listens to a command's output. With no `counts`, it listens for the programs that we know."""

    def __init__(self, counts: Iterable[Count] = ()) -> None:
        self._counts = list(counts)
        self._amounts: dict[str, float] = {}
        self._unreadable: dict[str, str] = {}
        self._unfinished: dict[int, bytes] = {}
        self._lines: list[tuple[float, str]] = []
        self._kept_bytes = self._unread_bytes = 0
        self._unread: list[tuple[int, bytes, float]] = []
        self._lock = threading.Lock()

    def hear(self, stream: int, data: bytes, seconds: float) -> None:
        """`seconds` are from the start of the recording. No data ends the stream.

        It is read afterwards where it can be, since the command may have to wait for us meanwhile.
        """
        with self._lock:
            self._unread.append((stream, data, seconds))
            self._unread_bytes += len(data) + _BYTES_A_PIECE
            if self._unread_bytes > _MOST_UNREAD_BYTES:
                self._catch_up()

    def _catch_up(self) -> None:
        for piece in self._unread:
            self._read(*piece)
        self._unread, self._unread_bytes = [], 0

    def _read(self, stream: int, data: bytes, seconds: float) -> None:
        data, is_end = self._unfinished.get(stream, b"") + data, not data
        cut = len(data) if is_end else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        lines, rest = data[:cut], data[cut:]
        self._unfinished[stream] = rest if len(rest) <= _LONGEST_LINE_BYTES else b""
        is_text = b"\0" not in lines
        words = [word for word in _WORDS if word.encode() in lines] if is_text and not self._counts else []
        if self._counts or words:
            for line in without_terminal_codes(lines.decode(errors="replace")).splitlines():
                if self._counts:
                    self._count(line)
                elif any(word in line for word in words):
                    self._keep(line, seconds)

    def add_to(self, run: Run, rows: Trace) -> None:
        """`rows` are the shortest that the recording has, with their times from its start."""
        self._catch_up()
        notes, (reports, warm_ups) = run.trace.notes, self._reports()
        for name in dict.fromkeys(count.name for count in self._counts):
            if name in self._unreadable:
                self._amounts.pop(name, None)
                notes.append(f"The pattern for {name} took {self._unreadable[name]}, so there is no count.")
            elif name not in self._amounts:
                notes.append(f"The pattern for {name} matched no line of the output.")
        if self._counts:
            run.work = Work.of(self._amounts, run.seconds, Run(run.trace, run.command).energy_joules)
        elif reports:
            stretches = list(zip(reports, self._stretches(reports, rows)))
            run.work = _reported(stretches[warm_ups:])
            notes.append(
                f"The rates are {run.work.reported_by}'s own, which leave out loading. So the joules for "
                "each are those of the working stretch: its mean power over the rate. A stretch of under a "
                "second has none."
            )

    def _count(self, line: str) -> None:
        for name, pattern in self._counts:
            for match in pattern.finditer(line):
                found = (match[1] or "") if pattern.groups else "1"
                is_number = _AMOUNT.fullmatch(found) and any(map(str.isdigit, found.partition("e")[0]))
                if whole := pattern.groups and ("," in line or "." in line) and _cut_number(match):
                    self._unreadable.setdefault(name, f"only {found[:40]!r} of {whole[:40]!r}")
                elif not is_number:
                    self._unreadable.setdefault(name, f"{found[:40]!r}, which is no plain number")
                else:
                    self._amounts[name] = self._amounts.get(name, 0) + float(found.replace(",", ""))

    def _keep(self, line: str, seconds: float) -> None:
        self._kept_bytes += len(line)
        if self._kept_bytes <= _MOST_KEPT_BYTES:
            self._lines.append((seconds, line + "\n"))

    def _reports(self) -> tuple[list[_Report], int]:
        """And how many of the first ones the program itself takes for a warm-up."""
        text = "".join(line for _, line in self._lines) if self._kept_bytes <= _MOST_KEPT_BYTES else ""
        found = [
            report
            for program, name, pattern in _FORMATS
            for match in pattern.finditer(text)
            if (report := _report(program, name, match))
        ]
        if _SPECULATIVE in text:  # neither the draft model's rate nor the target's is that of the tokens
            return [], 0
        in_full = {each.name for each in found if not each.is_summary}
        kept = sorted(each for each in found if not (each.is_summary and each.name in in_full))
        # MLC's average leaves out its first prompt.
        is_averaged = any(each.program == "MLC" and each.is_summary for each in found) and len(kept) > 2
        return kept, 2 * is_averaged

    def _stretches(self, reports: list[_Report], rows: Trace) -> Iterator[_Stretch]:
        """Reports that come together share the work since the last ones, in their order, up to its end."""
        ends = list(itertools.accumulate(len(line) for _, line in self._lines))
        times = np.array([self._lines[bisect_left(ends, each.place)][0] for each in reports])
        firsts = np.flatnonzero(np.diff(times, prepend=-np.inf) > _TOGETHER_SECONDS)
        for first, stop in zip(firsts, [*firsts[1:], len(reports)]):
            group = reports[first:stop]
            whole = len(group) == 1 and group[0].items is None
            spans = [math.inf if whole or each.seconds is None else each.seconds for each in group]
            if len(group) > 1 and math.inf in spans:  # the prompt's part of the work is not known
                spans = [0 if each.name == PROMPT_TOKENS else span for each, span in zip(group, spans)]
            lengths = rows.overlaps(times[first - 1] if first else 0, times[first])
            busy = np.nan_to_num(rows[q.GPU_UTILIZATION]) * (lengths > 0)
            if len(working := busy[busy >= IDLE_BELOW]):
                # With no stated time to count back by, loading is what is much lighter than the last work.
                lengths *= busy >= (np.median(working[-_LAST_ROWS:]) / 2 if math.inf in spans else IDLE_BELOW)
            clock = np.r_[0, np.cumsum(lengths)]
            borders = np.maximum(clock[-1] - np.r_[np.cumsum(spans[::-1])[::-1], 0], 0)
            for start, end in zip(borders, borders[1:]):
                edge = min(_EDGE_SECONDS, (end - start) / 4)
                weights = np.diff(np.clip(clock, start + edge, end - edge)) * (end - start >= _FEWEST_SECONDS)
                yield _Stretch(*(weighted_mean(rows[each], weights) for each in (q.POWER, q.GPU_UTILIZATION)))


def _cut_number(match: re.Match[str]) -> str | None:
    """The number, such as 1,200, that goes on beyond the match at an end where its group is."""
    start, end = match.span(1)
    mark_before = start == match.start() and match.string[start - 1 : start] in (",", ".")
    mark_after = end == match.end() and match.string[end : end + 1] in (",", ".")
    numbers = _WRITTEN_NUMBER.finditer(match.string) if mark_before or mark_after else ()
    return next(
        (each[0] for each in numbers if each.start() < start < each.end() or each.start() < end < each.end()),
        None,
    )


def _report(program: str, name: str, match: re.Match[str]) -> _Report | None:
    found = {key: text for key, text in match.groupdict().items() if text}
    numbers = {
        key: float(text.replace(",", "."))
        for key, text in found.items()
        if text[0].isdigit() and key != "test"
    }
    test, size = found.get("test"), numbers.get("size")
    if "read" in numbers:  # llama-bench's JSON, under the names of its table
        parts = [f"{kind}{found[key]}" for kind, key in (("pp", "read"), ("tg", "size")) if numbers[key]]
        test, size = (
            "+".join(parts) + f" @ d{found.get('depth')}" * bool(numbers.get("depth")),
            size or numbers["read"],
        )
    is_prompt = "prompt" in found or ("read" in numbers and not numbers["size"])
    seconds = numbers.get("seconds") or numbers.get("ms", 0) / 1e3 or numbers.get("ns", 0) / 1e9
    count = numbers.get("count")
    rate = numbers.get("rate") or (count / seconds if count and seconds else 0)
    if not rate or count == 0:
        return None
    count = count or float(round(rate * seconds)) or None
    items = count or size
    is_summary = not {"count", "size"} & found.keys()
    name = PROMPT_TOKENS if is_prompt else name
    return _Report(match.end(), program, name, rate, count, items and items / rate, test, is_summary)


def _reported(reports: list[tuple[_Report, _Stretch]]) -> Work:
    by_name: dict[str, list[tuple[_Report, _Stretch]]] = {}
    for report, stretch in reports:
        name = report.name
        if report.test and (name in by_name or "+" in report.test):
            names = (f"{name} ({report.test}{f', {n}' * (n > 1)})" for n in itertools.count(1))
            name = next(each for each in names if each not in by_name)
        by_name.setdefault(name, []).append((report, stretch))
    work = Work(reported_by=" and ".join(dict.fromkeys(report.program for report, _ in reports)))
    for name, pairs in by_name.items():
        seconds = np.array([(report.items or 1) / report.rate for report, _ in pairs])
        items = sum(report.items or 1 for report, _ in pairs)
        rate = work.per_second[name] = round(items / float(seconds.sum()), 6)
        watts, busy = (
            weighted_mean(each, seconds) for each in np.array([each for _, each in pairs], float).T
        )
        work.joules_per[name], work.busy_ratios[name] = watts and watts / rate, busy
        if all(report.items for report, _ in pairs):
            work.counts[name] = items
    return work


def add_model(run: Run, weight_bytes: float) -> None:
    """Writing a token reads every weight once. That needs no memory figure, and so no root."""
    trace, work, rate = run.trace, run.work, run.per_second.get(TOKENS)
    if not rate:
        trace.notes.append("--model needs a token rate. Count them with --count 'tokens=REGEX'.")
        return
    module = module_named(trace.subject.module)
    # The highest clock, so that the share is not overstated.
    hertz = trace.peak(q.MEMORY_FREQUENCY) or trace.peak(q.MEMORY_FREQUENCY_MAX)
    share = rate * weight_bytes / module.bandwidth_bytes_per_second(hertz) if module else None
    if share and share > 1:
        trace.notes.append(
            "This memory is too slow for each token to have read all of those weights, so --model gives no "
            "bandwidth. It is too large, the tokens came in batches, or the model uses only some experts."
        )
        return
    work.model_bytes_per_second, work.model_bandwidth_ratio = rate * weight_bytes, share
    if share and share >= BANDWIDTH_BOUND_FROM:
        reason = (
            f"At {rate:.3g} tokens a second, reading the weights takes {share:.0%} of the memory's bandwidth."
        )
        run.ruling = Ruling(Verdict.MEMORY_BOUND, reason, ADVICE[Verdict.MEMORY_BOUND], Cause.BANDWIDTH)
