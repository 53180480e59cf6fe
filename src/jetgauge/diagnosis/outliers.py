"""Which of several like runs stands apart in one figure.

Distances are from the median, in degrees for a temperature and else in percent. The spread is the median
distance, scaled to be a standard deviation. So a few bad boards move neither.
"""

from __future__ import annotations

import numpy as np

from jetgauge.model.trace import Mask, Values

FEWEST_PEERS = 3
NEVER_WITHIN, ALWAYS_BEYOND = 5.0, 8.0  # between these, it depends on how well the others agree
_SPREADS = 6.0
# Runs that differ by more than this are not doing the same work, and only a far one stands apart from them.
_UNLIKE_FROM, _SPREADS_IF_UNLIKE = 4.0, 4.0
_MEDIAN_TO_DEVIATION = 1.4826


def stand_apart(
    values: Values, peers: Values, *, in_degrees: bool, same_work: bool = False
) -> tuple[Mask, float]:
    """Mark the values that are far from the peers' median, and give that. Peers may be among the values."""
    median = float(np.median(peers))
    if len(peers) < FEWEST_PEERS or not (in_degrees or median > 0):
        return np.zeros(len(values), bool), median
    unit = 1.0 if in_degrees else median / 100
    spread = _MEDIAN_TO_DEVIATION * float(np.median(np.abs(peers - median))) / unit
    limit = min(max(_SPREADS * spread, NEVER_WITHIN), ALWAYS_BEYOND)
    if spread > _UNLIKE_FROM and not same_work:
        limit = _SPREADS_IF_UNLIKE * spread
    return np.abs(values - median) / unit > limit, median
