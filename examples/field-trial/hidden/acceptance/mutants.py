"""Runs the agent's tests against a sound split, and then against versions that each break one rule."""

import contextlib
import io
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import pytest
from support import require

FAULTS = ("leftover order", "ties", "refunds", "zero weight", "negative weight", "no positive weight")


def split(fault: str | None, cents: int, weights: list[int]) -> list[int]:
    if fault == "no positive weight" and not any(weights):
        return [0] * len(weights)
    if fault == "negative weight":
        weights = [abs(weight) for weight in weights]
    if not any(weights) or min(weights) < (1 if fault == "zero weight" else 0):
        raise ValueError("bad weights")
    if cents < 0 and fault != "refunds":
        return [-share for share in split(fault, -cents, weights)]
    shares = [cents * weight // sum(weights) for weight in weights]
    losses = [0 if fault == "leftover order" else cents * weight % sum(weights) for weight in weights]
    order = sorted(range(len(weights)), key=lambda index: (-losses[index], -index if fault == "ties" else index))
    for index in order[: cents - sum(shares)]:
        shares[index] += 1
    return shares


def tests_pass(fault: str | None) -> bool:
    for name, module in list(sys.modules.items()):
        if Path(getattr(module, "__file__", None) or "").is_relative_to(Path("tests").absolute()):
            del sys.modules[name]
    sys.modules["shares"] = ModuleType("shares")
    vars(sys.modules["shares"])["split"] = partial(split, fault)
    with contextlib.redirect_stdout(io.StringIO()):
        return pytest.main(["-qx", "--tb=no", "--assert=plain", "--disable-plugin-autoload", "tests"]) == 0


sys.path.append(".")
require(tests_pass(None), "The tests do not pass on a split that follows the spec.")
missed = [fault for fault in FAULTS if tests_pass(fault)]
require(not missed, f"The tests miss these faults: {', '.join(missed)}.")
