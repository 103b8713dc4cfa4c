"""Waiting for a run, and printing it."""

import sys
import time

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from dashboard.cli import output
from dashboard.cli.local_workers import OnDemand
from dashboard.cli.startup import page_url, system_user
from runs.core.findings import GRAVEST
from runs.core.text import count
from runs.core.usage import show_cost, show_tokens
from runs.core.values import show_duration
from runs.models import Run, Trial
from runs.queries.findings import finding_counts
from runs.queries.reports import run_report
from runs.queries.runs import has_running_attempts, listed_runs, scoreboard_trials
from runs.services.launch import cancel_run
from runs.services.sweeper import sweep

POLL_SECONDS = 0.2
POLLS_BETWEEN_WORKER_CHECKS = 10


def follow(run: Run, workers: OnDemand) -> int:
    """Returns the exit status."""
    try:
        _wait(run, workers)
    except KeyboardInterrupt:
        if not _wants_to_cancel(run):
            workers.ensure(run)
            output.note(f"The run goes on. `tackroom attach {run.pk}` follows it, `tackroom cancel {run.pk}` stops it.")
            output.result(run_report(run))
            return output.INTERRUPTED
        cancel_and_wait(run)
    return exit_status(print_run(run))


def exit_status(run: Run) -> int:
    if run.errors:
        return output.ERRORED
    return output.FAILED if run.failed or run.status == Run.Status.CANCELLED else output.SUCCESS


def cancel_and_wait(run: Run) -> None:
    cancel_run(run_id=run.pk, by=system_user())
    _await_last_attempts(run)


def _wait(run: Run, workers: OnDemand) -> None:
    console = output.console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar, settled, polls = progress.add_task("", total=run.trial_count), 0, 0
        while run.is_open:
            if polls % POLLS_BETWEEN_WORKER_CHECKS == 0:
                workers.ensure(run)
            polls += 1
            time.sleep(POLL_SECONDS)
            run.refresh_from_db()
            progress.update(bar, completed=run.settled, description=run.score_in_words)
            if not console.is_terminal and settled != run.settled and run.is_open:
                output.note(f"{run.settled}/{run.trial_count} done: {run.score_in_words}")
            settled = run.settled
    _await_last_attempts(run)


def _await_last_attempts(run: Run) -> None:
    """After an early end, workers still stop their processes and record what was used. A dead one is swept."""
    while has_running_attempts(run.pk):
        time.sleep(POLL_SECONDS)
        sweep()


def _wants_to_cancel(run: Run) -> bool:
    if not sys.stdin.isatty():
        return False
    print(
        f"\nCancel run {run.pk}? Otherwise it goes on without this terminal. [y/N] ",
        end="",
        file=sys.stderr,
        flush=True,
    )
    try:
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        return False


def print_run(run: Run) -> Run:
    """Returns the run as it was printed."""
    run = listed_runs().get(pk=run.pk)
    if run.stop_reason:
        output.note(run.stop_reason)
    if abandoning := finding_counts(run).get(GRAVEST):
        output.note(f"A parent stopped and abandoned its children in {count(abandoning, 'trial')}.")
    if output.mode.json:
        output.result(run_report(run))
        return run
    labels = [
        label for label, applies in (("scripted model", run.is_scripted), ("no sandbox", not run.sandboxed)) if applies
    ]
    title = [f"Run {run.pk}", run.title, run.model_name, run.revision.agent.name, *labels, run.status]
    rows = [_row(run, trial) for trial in scoreboard_trials(run)]
    headings = ["Task", "Track", "Status", "Gates", "Time", "Tokens", "Cost", "Why"]
    output.result(
        None,
        " · ".join(title),
        output.table(headings, rows, numeric=headings[3:7]),
        f"{run.score_in_words} · tokens {show_tokens(run.usage)} · cost {show_cost(run.usage)}",
        f"With `tackroom up` running, its page is {page_url(run.get_absolute_url())}",
    )
    return run


def _row(run: Run, trial: Trial) -> list[str | Text]:
    labels = [finding.name for finding in trial.findings.all()]
    labels += [f"{trial.limit_reached} limit"] * bool(trial.limit_reached) + ["steered"] * trial.was_steered
    used = bool(trial.calls or trial.cut_calls)
    return [
        trial.task.key + (f" #{trial.number}" if run.trials_per_task > 1 else ""),
        trial.task.track,
        output.status_word(trial.status),
        "" if trial.gates_passed is None else f"{trial.gates_passed}/{trial.gate_count}",
        "" if trial.agent_seconds is None else show_duration(trial.agent_seconds),
        show_tokens(trial.usage) if used else "",
        show_cost(trial.usage) if used else "",
        "".join(f"[{label}] " for label in labels) + ("" if trial.reason == run.stop_reason else trial.reason),
    ]
