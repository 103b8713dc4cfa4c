from datetime import date, datetime

import pytest
from delivery import due
from labels import label
from tracking import code
from weights import grams

MONDAY = datetime(2031, 3, 3, 15, 59)


def test_weights_are_added_exactly_and_rounded_up():
    expected = {"1 lb 4 oz": 567, " 2KG 50g ": 2050, "0.2 g": 1, "2.007 kg": 2007, "0.5g 0.5g": 1, "16oz": 454}
    assert {text: grams(text) for text in expected} == expected


def test_check_digits():
    assert [code(n) for n in (47312482, 0, 8, 1)] == ["FT473124829", "FT000000005", "FT000000080", "FT000000014"]


def test_working_days():
    assert due(MONDAY, 0) == date(2031, 3, 3)
    assert due(datetime(2031, 3, 3, 16), 4) == date(2031, 3, 10)
    assert due(datetime(2031, 3, 8, 17), 1) == date(2031, 3, 11)
    assert due(MONDAY, 2, [date(2031, 3, 3), date(2031, 3, 5)]) == date(2031, 3, 7)


@pytest.mark.parametrize("text", ["", "12", "kg", "3 stone", "-1 kg", "1 kg or so"])
def test_bad_weights(text):
    with pytest.raises(ValueError):
        grams(text)


@pytest.mark.parametrize(("function", "arguments"), [(code, [-1]), (code, [10**8]), (due, [MONDAY, -1])])
def test_numbers_out_of_range(function, arguments):
    with pytest.raises(ValueError):
        function(*arguments)


def test_labels():
    assert label(1, "2 kg", MONDAY) == "FT000000014 | 2000 g | due 2031-03-05"
    assert label(8, "2 kg 1 g", MONDAY, [date(2031, 3, 4)]) == "FT000000080 | 2001 g | due 2031-03-10"
