import pytest

from jetgauge.support.errors import JetgaugeError
from jetgauge.support.times import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30", 30),
        (".5", 0.5),
        ("0.5s", 0.5),
        ("500ms", 0.5),
        (" 2 Min ", 120),
        ("1h30m", 5400),
        ("1d 1s", 86401),
    ],
)
def test_typed_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-5", "nan", "inf", "5 parsecs", "1h30", "1,5s", "s"])
def test_other_text_is_refused_with_examples(text):
    with pytest.raises(JetgaugeError, match="1h30m"):
        parse_duration(text)
