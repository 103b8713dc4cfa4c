import pytest
from durations import seconds


@pytest.mark.parametrize(("text", "expected"), [("90s", 90), ("15m", 900), ("2h", 7200), ("1h30m", 5400)])
def test_reads(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize("text", ["", "5x"])
def test_refuses(text):
    with pytest.raises(ValueError):
        seconds(text)
