"""The last seconds of a board, and the verdict on them."""

from __future__ import annotations

import time
from collections import deque
from typing import NamedTuple, Sequence

from jetgauge.model.reading import Gpu, Reading

_JUDGED_SECONDS = 15.0  # several times what a Jetson's memory figure takes to settle


class Judgement(NamedTuple):
    verdict: str
    reason: str
    seconds: float  # how long the evidence is; 0 for one reading
    limits: list[str]
    limit_ids: Sequence[str] = ()  # of each of those
    cause: str | None = None


class Recent:
    def __init__(self, interval_seconds: float) -> None:
        self._interval = interval_seconds
        self._readings: deque[tuple[float, Reading]] = deque(
            maxlen=max(round(_JUDGED_SECONDS / interval_seconds), 1) + 1
        )

    @property
    def earlier(self) -> Reading | None:
        """The reading before the newest, unless a break lies between them."""
        return self._readings[-2][1] if len(self._readings) > 1 else None

    def add(self, reading: Reading, seconds: float | None = None) -> int:
        """Return the number of intervals that were missed before it, as while suspended.

        `seconds` is when it was taken, if that is not now.
        """
        now = time.monotonic() if seconds is None else seconds
        missed = max(round((now - self._readings[-1][0]) / self._interval) - 1, 0) if self._readings else 0
        if missed:
            self._readings.clear()
        self._readings.append((now, reading))
        return missed

    def judge(self, gpu: str = "0") -> Judgement:
        """The verdict on the phase that the board is in now."""
        # These bring in numpy, which the first frame does without.
        from jetgauge.diagnosis.phases import EMC_SETTLING_SECONDS
        from jetgauge.diagnosis.verdict import judge
        from jetgauge.traces.recorder import trace_from_readings

        readings = [reading for _, reading in self._readings]
        assessment = judge(
            trace_from_readings(readings if self.earlier else readings * 2, self._interval, gpu)
        )
        now = assessment.phases[-1] if assessment.phases else None
        if now is None or now.end_seconds < (len(readings) - 1.5) * self._interval:
            if readings[-1].gpus.get(gpu, Gpu()).rest:  # it is left alone because it was idle
                return Judgement("idle", "The GPU was idle when it was last read.", 0, [])
            return Judgement("undetermined", "There is no fresh GPU figure.", 0, [])
        seconds = now.end_seconds - now.start_seconds if self.earlier else 0
        limits = [limit.evidence for limit in assessment.limits]
        ids = [limit.id for limit in assessment.limits]
        # A level figure proves nothing here: it may be one sample of an exporter's, seen several times.
        may_rise = "memory_bandwidth_percent" in now.evidence and seconds < EMC_SETTLING_SECONDS
        if may_rise and str(now.verdict) == "gpu-bound":
            reason = "The GPU is busy, but was seen too briefly for the memory figure, which may be rising."
            return Judgement("undetermined", reason, seconds, limits, ids)
        cause = str(now.cause) if now.cause else None
        return Judgement(str(now.verdict), now.reason, seconds, limits, ids, cause)
