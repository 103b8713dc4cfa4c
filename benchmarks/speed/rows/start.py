"""From the command to a first page that lists one small run, when the program has been started before."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from benchmarks.speed import harbor, inspect_ai
from benchmarks.speed.bench import Bench
from benchmarks.speed.browser import Chromium, chromium, show
from benchmarks.speed.environments import Peers
from benchmarks.speed.ours import Tackroom
from benchmarks.speed.processes import Started, free_port
from benchmarks.speed.table import Line, Target

TRIALS, STEPS, REPEATS = 5, 2, 3
WORK = "Start to first page, later starts"
# The name of the battery, the task or the job.
SHOWN = "trivial.steps"

# From a port to the program, started on it.
Start = Callable[[int], AbstractContextManager[Started]]


def measure(bench: Bench) -> list[Line]:
    ours = Tackroom(bench)
    with chromium() as browser:
        with ours.up():
            ours.run(TRIALS, STEPS)
            browser.sign_in(ours.login_link())
        seconds = _later_starts(bench, browser, "Tackroom", ours.starting)
        theirs = _peers(bench, bench.peers, browser) if bench.peers else {}
    lines = [Line(WORK, "s", seconds, peer, figure, Target(1)) for peer, figure in theirs.items()]
    return lines or [Line(WORK, "s", seconds, target=Target(1))]


def _peers(bench: Bench, peers: Peers, browser: Chromium) -> dict[str, float]:
    jobs, inspect = harbor.Harbor(bench, peers), inspect_ai.Inspect(bench, peers)
    logs = bench.folder / "logs"
    jobs.write_job(1, TRIALS, STEPS)
    inspect.run(TRIALS, STEPS, logs)
    return {
        harbor.NAME: _later_starts(bench, browser, "Harbor", jobs.viewer),
        inspect_ai.NAME: _later_starts(bench, browser, "Inspect", partial(inspect.viewer, logs)),
    }


def _later_starts(bench: Bench, browser: Chromium, who: str, start: Start) -> float:
    def once() -> float:
        with browser.empty_tab() as page:
            # Harbor refuses a port that was in use a moment ago.
            port, began = free_port(), time.monotonic()
            with start(port) as server:
                server.until_listening(port)
                return time.monotonic() - began + show(page, f"http://127.0.0.1:{port}/", SHOWN)

    once()
    return bench.median_of(REPEATS, f"{who}, s", once)
