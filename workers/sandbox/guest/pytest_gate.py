"""Runs a pytest gate and passes on what pytest's reports say."""

import importlib
import json
import os
import socket
import sys
import unittest
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

# pytest imports these late. Loaded now, a workspace file of the same name cannot take their place.
_LATE_IMPORTS = ("pdb", "difflib", "faulthandler", "getpass", "tomllib", "_pytest._argcomplete", "_pytest.config")
_RUNNERS = tuple(str(Path(module.__file__ or "").parent) for module in (unittest, sys.modules["_pytest"]))
_CANARY = "tackroom_canary"
_RANK = ("passed", "skipped", "errors", "failed")


def _must_fail() -> None:
    raise AssertionError


class Counting:
    def __init__(self, hidden: bool) -> None:
        self.hidden = hidden
        self.root = os.getcwd()
        self.outcomes: dict[str, str] = {}
        self.expected: set[str] = set()
        self.test_files: set[str] = set()
        self.first_problem = ""
        self.tampered = False

    def note(self, test: str, outcome: str, problem: str = "") -> None:
        """A test with several phases or subtests counts once, by its worst."""
        self.outcomes[test] = max(outcome, self.outcomes.get(test, "passed"), key=_RANK.index)
        if outcome in ("errors", "failed") and not self.first_problem:
            self.first_problem = f"{test.rpartition('::')[2][:200]}: {problem[:500]}"

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, Any]:
        try:
            config = yield
        except Exception as error:
            if type(error).__name__ == "ConftestImportFailure":
                self.note("conftest.py", "errors", str(error))
            raise
        # pytest-xdist would move the tests to other processes, where they could not be counted or guarded.
        if hasattr(config.option, "numprocesses"):
            config.option.numprocesses = 0
        return config

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self.test_files.add(str(collector.path))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.expected = {item.nodeid for item in session.items}

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if report.failed or self._skipped_by_the_code(report, getattr(report, "call", None)):
            self.note(collector.nodeid, "errors", _problem(report))
        elif report.skipped:
            self.note(collector.nodeid, "skipped")
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        raised = call.excinfo
        report = yield
        dodged = self._skipped_by_the_code(report, call, raised)
        if report.failed or dodged or (self.hidden and raised and report.passed):
            problem = "the code under test skipped it" if dodged else _problem(report)
            self.note(item.nodeid, "failed" if call.when == "call" else "errors", problem)
        elif report.skipped or call.when == "call":
            self.note(item.nodeid, report.outcome)
        return report

    def _skipped_by_the_code(self, report: Any, call: Any, raised: Any = None) -> bool:
        """Only a test or a conftest may skip a hidden test. Code that cannot pass it must not get out of it."""
        raised = raised or (call and call.excinfo)
        if not (self.hidden and report.skipped and raised):
            return False
        if not isinstance(raised.value, pytest.skip.Exception | pytest.xfail.Exception | unittest.SkipTest):
            return False
        files = [str(entry.path) for entry in raised.traceback if not str(entry.path).startswith(_RUNNERS)]
        last = files[-1] if files else ""
        trusted = last in self.test_files or last.endswith("conftest.py") or last.startswith(sys.prefix)
        return bool(last) and not trusted and not {"test", "tests", "testing"} & set(Path(last).parts[-2:-1])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Code under test could patch pytest so that everything passes. Then this would pass too."""
        if self.hidden and session.items and (module := session.items[0].getparent(pytest.Module)):
            canary = pytest.Function.from_parent(module, name=_CANARY, callobj=_must_fail)
            call = pytest.CallInfo.from_call(canary.runtest, "call")
            self.tampered = not pytest.TestReport.from_item_and_call(canary, call).failed

    def report(self) -> dict[str, object]:
        counts = Counter(self.outcomes.values())
        return {
            **{outcome: counts[outcome] for outcome in _RANK},
            "unfinished": len(self.expected - self.outcomes.keys()),
            "first_problem": self.first_problem.encode(errors="replace").decode(),
            "tampered": self.tampered,
        }


def _problem(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = str(crash.message if crash else report.longrepr).strip().splitlines() or [""]
    return lines[0] if crash else lines[-1].removeprefix("E").strip()


def main() -> None:
    channel = socket.socket(fileno=int(sys.argv.pop()))
    channel.set_inheritable(False)
    order = json.loads(channel.recv(2**16))
    targets = json.loads(Path(order["targets"]).read_bytes())
    for name in _LATE_IMPORTS:
        importlib.import_module(name)
    send, encode, seal, pid = channel.send, json.JSONEncoder().encode, order["seal"].encode(), os.getpid()
    send(seal)
    counting = Counting(order["hidden"])
    options = [
        "-q",
        "--tb=short",
        "--cache-clear",
        "--continue-on-collection-errors",
        f"--rootdir={counting.root}",
    ]
    status = pytest.main([*options, *(f"./{target}" for target in targets)], plugins=[counting])
    if os.getpid() == pid:
        send(seal + encode(counting.report() | {"status": int(status)}).encode())
    # Threads or exit handlers that the code under test left must not hold the gate up.
    os._exit(status)
