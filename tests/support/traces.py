"""Traces from a test's own numbers."""

import numpy as np

from jetgauge.model.trace import Subject, Trace, row_lengths


def trace_at(times, series, **subject):
    times = np.array(times, float)
    return Trace(times, row_lengths(times), series, Subject(**subject))
