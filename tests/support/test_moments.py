import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jetgauge.support.errors import JetgaugeError
from jetgauge.support.times import parse_moment, show_moment, show_span

NOW = 1_750_000_000  # Sunday 2025-06-15 17:06:40 in Berlin


@pytest.mark.parametrize(
    ("typed", "seconds_ago"),
    [
        ("NOW", 0),
        ("now-5m", 300),
        ("-5m", 300),
        ("5 minutes ago", 300),
        ("1h", 3600),
        ("1749999990.5", 9.5),
        ("1749999990000", 10),
        ("17:00", 400),
        ("5pm", 400),
        ("today 17:06:30", 10),
        ("Yesterday 17:06:40", 86400),
        ("2025-06-15", 61600),
        ("20250615", 61600),
        ("2025-06-01 17:06:40", 14 * 86400),
        ("2025/06/01  17:06:40", 14 * 86400),
        ("2025-06-15t15:06:30z", 10),
        ("2025-06-15T16:06:30+01:00", 10),
        ("2025-06-15 15:06:30 UTC", 10),
        ("2025-06-15 16:06:30 UTC+1", 10),
        ("2025-06-15 17:06:30 CEST", 10),
        ("15.06.2025 17:06", 40),
        ("06/15/2025 5:06 PM", 40),
        ("June 15, 2025 17:06", 40),
        ("1 Jun 2025 17:06:40", 14 * 86400),
        ("Sun Jun 15 17:06:30 CEST 2025", 10),
    ],
)
def test_spellings(in_berlin, typed, seconds_ago):
    assert parse_moment(typed, NOW) == NOW - seconds_ago


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("01/02/2025 10:00", "2025-01-02 or 2025-02-01"),
        ("2025-06-15 10:00 IST", "Give an offset"),
        ("2024-10-27 02:30", "clocks changed"),
        ("2025-03-30 02:30", "clocks changed"),
        ("30", "not a point in time"),
        ("14.30", "not a point in time"),
        ("", "not a point in time"),
        ("25:00", "not a point in time"),
        ("2025-13-01", "not a point in time"),
        ("ages ago", "not a length of time"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(in_berlin, typed, message):
    with pytest.raises(JetgaugeError, match=message):
        parse_moment(typed, NOW)


def test_the_repeated_hour_is_ambiguous_also_while_it_lasts(in_berlin):
    with pytest.raises(JetgaugeError, match="clocks changed"):
        parse_moment("02:15", now=1_729_993_500)  # the second 02:45 of 2024-10-27


def test_an_end_without_a_date_is_on_the_day_of_the_start(in_berlin):
    assert parse_moment("17:06:40", NOW, day_of=NOW - 3 * 86400 - 60) == NOW - 3 * 86400


def test_a_span_repeats_only_what_changes(in_berlin):
    assert show_span(NOW, NOW + 86400) == "2025-06-15 17:06:40 to 2025-06-16 17:06:40 CEST"


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.text("0123456789-:/. +TZampno", max_size=25) | st.text(max_size=12))
def test_any_text_is_a_time_that_can_be_shown_or_a_clear_error(text):
    with contextlib.suppress(JetgaugeError):
        assert show_moment(parse_moment(text, NOW))
