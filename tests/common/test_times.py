from datetime import timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.common.errors import UserError
from agent_rooms.common.times import (
    DAY,
    END_OF_TIME,
    HOUR,
    MINUTE,
    SECOND,
    from_iso,
    iso,
    parse_moment,
    parse_span,
)

NOW = from_iso("2026-02-10T01:00:00Z")
ZONE = timezone(timedelta(hours=-3))  # Where it is still the 9th, at 22:00.


@pytest.mark.parametrize(
    ("spellings", "span"),
    [
        ("3m|3 min|3 MINS|3 Minutes|３ｍ", 3 * MINUTE),
        ("3mo|3 Months|3MO|90D", 90 * DAY),
        ("2 hrs|2H| 2\u00a0hours ", 2 * HOUR),
        ("1h30m|1H30M|1h 30m|1.5h|an hour and 30 minutes|1 hr, 30 mins", 90 * MINUTE),
        (".5s|0.5 secs", SECOND // 2),
        ("2w|2 wks|2 weeks", 14 * DAY),
        ("1y|a year", 365 * DAY),
        ("9" * 400 + "d", END_OF_TIME),
    ],
)
def test_spans(spellings, span):
    assert {parse_span(typed) for typed in spellings.split("|")} == {span}


@pytest.mark.parametrize("typed", ["3M", "3 M", "1y3M", "3M2d"])
def test_a_capital_m_is_ambiguous(typed):
    with pytest.raises(UserError, match=r"minutes or months\. Write 3m or 3mo"):
        parse_span(typed)


@pytest.mark.parametrize(
    "typed", ["", "30", "d", "-1d", "1h30", "1,5h", "1m1h", "1e3s", "3 moons", "3Ms", "3ms"]
)
def test_a_span_is_never_guessed(typed):
    with pytest.raises(UserError, match="not a span"):
        parse_span(typed)


def test_a_plain_number_counts_in_the_callers_unit():
    spans = [parse_span(typed, bare=SECOND) for typed in ("0", "1.5", "1e2", "inf", "2m", "5ms")]
    assert spans == [0, 1_500_000, 100 * SECOND, END_OF_TIME, 2 * MINUTE, 5000]
    for typed in ("nan", "-1"):
        with pytest.raises(UserError, match="not a span"):
            parse_span(typed, bare=SECOND)


@pytest.mark.parametrize(
    ("spellings", "stamp"),
    [
        ("2026-01-31|2026/1/31|2026-01-31T03:00Z|2026-01-31 4:00+01:00", "2026-01-31T03:00"),
        ("2026-01-31 9:05|2026-01-31t12:05:00.000z", "2026-01-31T12:05"),
        ("today|0:00", "2026-02-09T03:00"),
        ("Yesterday", "2026-02-08T03:00"),
        ("23:00|23h|23 hours ago", "2026-02-09T02:00"),
        ("now|22:00|0s", "2026-02-10T01:00"),
    ],
)
def test_moments(spellings, stamp):
    found = {iso(parse_moment(typed, NOW, ZONE)) for typed in spellings.split("|")}
    assert found == {f"{stamp}:00.000Z"}


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("01/02/2026", "not a date"),
        ("26-01-31", "not a date"),
        ("2026-02-30", "not a date"),
        ("25:00", "not a date"),
        ("2026", "not a span"),
        ("2062-01-31", "future"),
    ],
)
def test_a_moment_is_never_guessed(typed, cause):
    with pytest.raises(UserError, match=cause):
        parse_moment(typed, NOW, ZONE)


@given(st.lists(st.integers(0, 999), min_size=4, max_size=4), st.sampled_from(["", " ", ", "]))
def test_the_parts_of_a_span_add_up(amounts, joint):
    days, hours, minutes, seconds = amounts
    typed = joint.join(f"{amount}{unit}" for amount, unit in zip(amounts, "dhms", strict=True))
    assert parse_span(typed) == days * DAY + hours * HOUR + minutes * MINUTE + seconds * SECOND


pieces = [*"0159.-/:+ TZMmhdy\n٣", "2026-01-31", "0001-01-01", "9999-12-31", "23:59", " ago"]


@given(st.lists(st.sampled_from(pieces), max_size=6).map("".join) | st.text(max_size=9))
def test_anything_typed_is_a_past_time_or_one_line(typed):
    try:
        assert parse_moment(typed, NOW, ZONE) <= NOW
    except UserError as refusal:
        assert "\n" not in str(refusal)
