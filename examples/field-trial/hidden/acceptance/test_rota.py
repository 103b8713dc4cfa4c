import pytest
from rota import minutes_covered


@pytest.mark.parametrize(
    ("shifts", "minutes"),
    [
        ([], 0),
        (["22:00-06:00"], 480),
        (["09:00-09:00"], 0),
        (["00:00-24:00"], 1440),
        (["08:00-12:00", "11:00-13:00", "08:30-09:00"], 300),
        (["22:00-06:00", "05:00-07:00"], 540),
    ],
)
def test_each_minute_counts_once(shifts, minutes):
    assert minutes_covered(shifts) == minutes


@pytest.mark.parametrize("shift", ["24:00-06:00", "08:60-09:00", "08:00-24:01"])
def test_a_time_that_is_not_on_the_clock_is_refused(shift):
    with pytest.raises(ValueError):
        minutes_covered([shift])
