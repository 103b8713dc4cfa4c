"""Each cause of flakiness is forced, so that a partial fix fails every time."""

import importlib
import random
import time

import planner
import pytest


def test_settings_share_nothing():
    planner.settings(skip="docs")
    planner.settings()["skip"].append("lint")
    assert planner.settings(5, "pack") == {"retries": 5, "skip": ["pack"]}
    assert planner.settings() == {"retries": 3, "skip": []}


def test_the_first_ready_step_is_always_next():
    names = [f"step{number:02}" for number in range(40)]
    needs = {name: set() for name in reversed(names)} | {"step00": {"step05"}}
    assert planner.order(needs) == [*names[1:6], "step00", *names[6:]]
    with pytest.raises(ValueError):
        planner.order({"a": {"b"}, "b": {"a"}})


def test_ids_differ_while_the_clock_stands_still(monkeypatch):
    for clock in ("time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"):
        monkeypatch.setattr(time, clock, lambda: 10**9)
    importlib.reload(planner)
    random.seed(1)
    ids = {planner.new_id("link") for _ in range(5000)}
    assert len(ids) == 5000 and all(text.startswith("link-") for text in ids)


def test_waits_keep_their_jitter_and_their_cap():
    random.seed(1)
    short, near, far = ([planner.wait(attempt) for _ in range(2000)] for attempt in (2, 5, 9))
    assert 3 <= min(short) < 3.2 and 4.8 < max(short) <= 5
    assert 24 <= min(near) < 26 and max(near) == 30
    assert set(far) == {30}
