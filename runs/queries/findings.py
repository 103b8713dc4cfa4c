from django.db.models import Count, Q, QuerySet

from runs.core.findings import RULES
from runs.models import Finding, Run


def listed_findings(search: str = "", finding: str = "") -> QuerySet[Finding]:
    findings = Finding.objects.select_related("trial__task", "trial__run__version__battery").defer("trial__task__spec")
    if search:
        names = ("trial__task__key", "trial__run__version__battery__name", "trial__run__model_name", "sentence")
        findings = findings.filter(Q(*[(f"{name}__icontains", search) for name in names], _connector=Q.OR))
    return (findings.filter(name=finding) if finding else findings).order_by("-trial_id", "id")


def finding_counts(run: Run) -> dict[str, int]:
    """How many of the run's trials have each, the most serious first."""
    counts = dict(
        Finding.objects.filter(trial__run=run, trial__is_current=True)
        .order_by()
        .values_list("name")
        .annotate(Count("id"))
    )
    return {name: counts[name] for name in RULES if name in counts}
