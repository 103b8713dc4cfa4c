import typer

from dashboard.cli import output
from dashboard.cli.startup import load_django

app = typer.Typer()


@app.command()
def doctor() -> None:
    """Check the database, broker, storage, workers, sandbox, harnesses and endpoints."""
    load_django()
    from dashboard.cli.diagnosis import diagnose

    findings = diagnose()
    is_well = all(finding.status != "problem" for finding in findings)
    rows = [(finding.name, output.status_word(finding.status), finding.detail) for finding in findings]
    output.result({"ok": is_well, "checks": [vars(finding) for finding in findings]}, output.table(["", "", ""], rows))
    raise typer.Exit(output.SUCCESS if is_well else output.FAILED)
