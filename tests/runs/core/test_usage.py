from hypothesis import given
from hypothesis import strategies as st

from runs.core.usage import Tally, show_cost, show_tokens

KNOWN = Tally(calls=1, input_tokens=100, cached_tokens=40, output_tokens=10, cost_nano_usd=2_000_000)
UNPRICED = Tally(calls=1, input_tokens=50, output_tokens=5, calls_without_cached=1, calls_without_cost=1)
UNREPORTED = Tally(calls=1, calls_without_tokens=1, calls_without_cached=1, calls_without_cost=1)
CUT = Tally(cut_calls=1)


def test_an_unknown_figure_is_null_and_never_zero():
    assert UNPRICED.as_json() == {"input": 50, "cached": None, "output": 5, "cost_usd": None}
    assert set(UNREPORTED.as_json().values()) == set(CUT.as_json().values()) == {None}


def test_a_total_with_an_unpriced_call_has_tokens_but_no_cost():
    assert (KNOWN + UNPRICED).as_json() == {"input": 150, "cached": 40, "output": 15, "cost_usd": None}


def test_an_unanswered_call_makes_the_total_a_lower_bound():
    assert (show_tokens(KNOWN + CUT), show_cost(KNOWN + CUT)) == ("≥110", "≥$0.0020")
    assert (show_tokens(KNOWN), show_cost(KNOWN)) == ("110", "$0.0020")


@given(st.lists(st.sampled_from([KNOWN, UNPRICED, UNREPORTED]), min_size=1), st.integers(0, 20))
def test_totals_do_not_depend_on_how_calls_are_grouped(calls, split):
    total = sum(calls[:split], Tally()) + sum(reversed(calls[split:]), Tally())
    assert total.input == (None if UNREPORTED in calls else sum(call.input for call in calls))
    assert total.cost_usd == (len(calls) * 2 / 1000 if set(calls) == {KNOWN} else None)
