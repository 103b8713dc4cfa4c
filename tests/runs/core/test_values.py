import pytest

from runs.core.hosts import admission
from runs.core.text import one_line, storable
from runs.core.values import parse_duration, show_duration


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("90s", 90), ("15m", 900), ("15 MIN", 900), ("1h30m", 5400), ("1.5 hours", 5400), ("45", 45), (2.5, 2.5)],
)
def test_durations_are_read_as_people_type_them(typed, seconds):
    assert parse_duration(typed) == seconds


@pytest.mark.parametrize("typed", ["", "soon", "-5m", "1h30", "1,5h", "5 months", "1:30", True])
def test_unclear_durations_are_refused(typed):
    with pytest.raises(ValueError):
        parse_duration(typed)


@pytest.mark.parametrize(("seconds", "shown"), [(0.26, "0.3s"), (59.6, "1m 00s"), (954, "15m 54s"), (3725, "1h 02m")])
def test_durations_are_shown_briefly(seconds, shown):
    assert show_duration(seconds) == shown


def test_text_is_made_fit_for_a_database_and_a_terminal():
    assert storable("a\0b\ud800é") == "a␀b�é"
    assert one_line("\x1b[31mred\x1b[0m\n\x1b]0;title\x07 next") == "red ]0;title next"


@pytest.mark.parametrize(
    ("host", "port", "admitted"),
    [
        ("Example.org.", 443, "named"),
        ("sub.example.org", 443, None),
        ("api.test", 8080, "named"),
        ("api.test", 443, None),
        ("a.b.cdn.test", 80, "wildcard"),
        ("cdn.test", 80, None),
        ("evilcdn.test", 80, None),
    ],
)
def test_host_rules_admit_only_what_they_name(host, port, admitted):
    assert admission(["example.org", "api.test:8080", "*.cdn.test"], host, port) == admitted
