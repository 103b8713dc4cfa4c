from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dashboard.cli import output
from dashboard.cli.batteries import NoSandbox
from dashboard.cli.runs import RunArgument
from dashboard.cli.startup import open_data_folder, system_user
from runs.core.reports import Comparison
from runs.core.statistics import MAX_ROUNDS
from runs.core.text import one_line
from runs.queries.addresses import page_url

if TYPE_CHECKING:
    from runs.models import Run

app = typer.Typer()


@app.command()
def compare(
    baseline: Annotated[str, typer.Argument(help="The run to measure against. Alone, it is the candidate.")],
    candidate: Annotated[str | None, typer.Argument(help="Without it, the battery's pinned baseline is used.")] = None,
    settle: Annotated[bool, typer.Option("--settle", help="Run fresh paired trials of the tasks that moved.")] = False,
    rounds: Annotated[int, typer.Option(min=1, max=MAX_ROUNDS, help="The most rounds of those.")] = MAX_ROUNDS,
    no_sandbox: NoSandbox = False,
) -> None:
    """Say whether one run is better or worse than another. Exits with 1 if it is worse."""
    open_data_folder()
    from runs.queries.comparison import compare_runs
    from runs.queries.lookups import find_baseline, find_run

    after = find_run(candidate or baseline)
    runs = [find_run(baseline) if candidate else find_baseline(after), after]
    if settle:
        runs = _settle(runs[0], after, rounds, sandboxed=not no_sandbox)
    for run in runs:
        if run.is_open or run.stop_reason:
            output.note(f"Run {run.pk} is incomplete. {run.stop_reason or 'It is still going.'}")
    comparison = compare_runs(*runs)
    print_comparison(comparison)
    if comparison.verdict == "worse":
        raise typer.Exit(output.FAILED)
    if settle and any(run.is_open for run in runs):
        raise typer.Exit(output.INTERRUPTED)
    if settle and any(run.errors for run in runs):
        raise typer.Exit(output.ERRORED)


@app.command()
def pin(run: RunArgument) -> None:
    """Make a run its battery's baseline."""
    open_data_folder()
    from runs.queries.lookups import find_run
    from runs.services.batteries import pin_baseline

    found = find_run(run)
    pin_baseline(run=found)
    output.result({"battery": found.title, "baseline": found.pk}, f"Run {found.pk} is the baseline of {found.title}.")


@app.command()
def export(
    run: RunArgument,
    format: Literal["markdown", "csv", "junit", "atif"] = "markdown",
    trial: Annotated[str | None, typer.Option(help="For ATIF: only the trial with this number.")] = None,
    to: Annotated[Path | None, typer.Option("--output", "-o", help="Write it to this file.")] = None,
) -> None:
    """Print a run as a findings report, a spreadsheet, test results for CI, or ATIF trajectories."""
    open_data_folder()
    from runs.queries.exports import exported
    from runs.queries.lookups import find_run, find_trial

    pieces = exported(find_run(run), format, find_trial(trial) if trial else None)
    if to:
        with to.open("wb") as file:
            file.writelines(piece.encode() for piece in pieces)
        output.result({"format": format, "path": str(to.resolve())}, f"Wrote {to}.")
    elif output.mode.json:
        output.result({"format": format, "content": "".join(pieces)})
    else:
        for piece in pieces:
            typer.echo(piece.encode(), nl=False)


def _settle(baseline: "Run", candidate: "Run", rounds: int, sandboxed: bool) -> list["Run"]:
    """Returns the two fresh runs."""
    from dashboard.cli.following import wait
    from dashboard.cli.local_workers import OnDemand
    from runs.services.pairing import settle_by_pairing

    workers = OnDemand()
    options = {"author": system_user(), "profile": workers.profile}
    pairing = settle_by_pairing(baseline=baseline, candidate=candidate, rounds=rounds, sandboxed=sandboxed, **options)
    output.note(f"Runs {pairing.baseline_id} and {pairing.candidate_id} are launched, interleaved.")
    runs = [pairing.baseline, pairing.candidate]
    wait(runs, workers)
    for run in runs:
        run.refresh_from_db()
    return runs


def print_comparison(comparison: Comparison) -> None:
    how = "interleaved" if comparison.interleaved else "not interleaved"
    tasks = [(t.task, str(t.baseline), str(t.candidate), output.status_word(t.change), t.why) for t in comparison.tasks]
    figures = [(f.what, *f.both_shown, f.shown_ratio) for f in comparison.figures]
    differences = [(d.what, one_line(d.baseline, 60), one_line(d.candidate, 60)) for d in comparison.differences]
    sides = [f"Run {comparison.baseline}", f"Run {comparison.candidate}"]
    output.result(
        comparison,
        comparison.sentence,
        f"p_better {comparison.p_better:.4g} · p_worse {comparison.p_worse:.4g} · {how}\n",
        output.table(["Task", *sides, "Change", ""], tasks),
        "",
        output.table(["For one pass", *sides, "Ratio"], figures),
        "",
        output.table(["What differs", *sides], differences) if differences else "The set-ups are the same.",
        page_url(f"/compare/?baseline={comparison.baseline}&candidate={comparison.candidate}"),
    )
