import numpy as np
import pytest

from jetgauge.diagnosis.outliers import stand_apart
from support.batches import healthy


def figures(board):
    return [68 + board.degrees, 19 * board.power, 1020 * board.clock, *board.rates]


def marks(fleet):
    """A row for each board, and a column for each figure."""
    return np.array([stand_apart(each, each, in_degrees=not n)[0] for n, each in enumerate(fleet.T)]).T


def test_healthy_fleets_are_left_alone_and_a_board_that_is_off_is_always_found():
    random = np.random.default_rng(15)
    fleets = [np.array([figures(healthy(random)) for _ in range(30)]) for _ in range(1000)]
    assert sum(marks(fleet).any() for fleet in fleets) < 50
    for fleet in fleets:
        sign = random.choice([-1, 1])
        for figure, typical in enumerate([68, 19, 1020, 1]):
            fleet[figure, figure] = typical * (1 + sign / 10) if figure else typical + 10 * sign
        assert marks(fleet)[range(4), range(4)].all()


@pytest.mark.parametrize(
    ("values", "marked"),
    [
        ([52, 53, 88], [88]),
        ([52, 88], []),
        ([52] * 29 + [56], []),  # no spread at all makes no small difference an outlier
        ([52] * 29 + [58], [58]),
        ([50, 51, 52, 53] * 5 + [80] * 9, [80] * 9),  # nine bad boards do not hide each other
        (range(40, 80), []),
        ([*range(40, 60), 99], [99]),
    ],
)
def test_temperatures(values, marked):
    values = np.array(values, float)
    assert values[stand_apart(values, values, in_degrees=True)[0]].tolist() == marked
