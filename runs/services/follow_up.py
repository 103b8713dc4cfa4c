"""What follows once trials or sessions have recorded something. Any process may call it at any time."""

from runs.services.bisections import advance_bisections
from runs.services.fleet.dreams import advance_dream_proofs
from runs.services.fleet.settling import settle_wakes
from runs.services.proofs import judge_proofs
from runs.services.review import apply_policies
from runs.services.revisions import finish_writes
from runs.services.suggestions import collect_suggestions


def follow_up() -> None:
    finish_writes()
    collect_suggestions()
    judge_proofs()
    settle_wakes()
    apply_policies()
    advance_dream_proofs()
    advance_bisections()
