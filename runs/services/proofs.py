"""Proving a proposal: the agent with and without it, interleaved, on a battery."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from django.db import transaction

from runs.core.batteries import Task
from runs.core.entries import SETTINGS_FILE
from runs.core.errors import BadInput, Refused
from runs.core.merge import as_text, edited
from runs.core.statistics import MAX_ROUNDS
from runs.core.trees import Tree
from runs.formats.battery import BatterySource
from runs.formats.edits import settings_in
from runs.models import BatteryVersion, Proof, Proposal, Revision
from runs.queries.agents import tree_of
from runs.queries.comparison import compare_runs
from runs.queries.estimates import Estimate, Side, estimate
from runs.queries.proposals import proofs_to_judge, rebased
from runs.services.agents import scan_agent
from runs.services.batteries import store_battery
from runs.services.launch import Launch, chosen_tasks, create_run, models_of, setup_for
from runs.services.pairing import advance_pairing, pair
from runs.services.proposals import flag_for_battery
from runs.services.review import checked_merge, require_exact_text, require_no_proof_going
from runs.services.revisions import draft, locked
from runs.services.storage import FileStore


@dataclass(frozen=True)
class ProofPlan:
    battery: BatterySource | BatteryVersion
    # Its `trials` are the rounds, and its `tasks` are the targets. With none, every task is a target.
    launch: Launch


def check_proof(*, proposal: Proposal, plan: ProofPlan) -> tuple[Revision, Tree]:
    """Raises if it could not start. Returns its sides: the agent as its folder is now, and that with the edit."""
    if not 1 <= plan.launch.trials <= MAX_ROUNDS:
        raise BadInput(f"A proof has from 1 to {MAX_ROUNDS} rounds.")
    chosen_tasks(plan.battery.definitions, plan.launch)
    chosen_tasks(plan.battery.definitions, replace(plan.launch, tasks=()))
    head = scan_agent(name=proposal.agent.name)
    proposal.refresh_from_db()
    if proposal.status != Proposal.Status.PENDING:
        raise Refused(f"Proposal {proposal.pk} is {proposal.status}. Only a pending one can be proved.")
    require_exact_text(proposal)
    base, edits = tree_of(head.snapshot_id), rebased(proposal, head).edits
    checked_merge(proposal, base, edits)
    setup_for(head, plan.launch)
    return head, edited(FileStore(), base, edits)


def estimate_proof(
    *, proposal: Proposal, battery: str, tasks: Sequence[Task], model: str | None, rounds: int
) -> Estimate:
    """As of the agent's latest revision. Without a `model`, each side has its own, and the edit may be to that."""
    head = proposal.agent.head
    edits = {path.lower(): data for path, data in rebased(proposal, head).edits.items()}
    now = head.snapshot.agent_settings
    changed = settings_in(as_text(edits[SETTINGS_FILE]), SETTINGS_FILE) if SETTINGS_FILE in edits else now
    sides = [Side(model or models_of(each).strong or "", each) for each in (now, changed)]
    return estimate(battery, tasks, sides, rounds)


def start_proof(*, proposal: Proposal, plan: ProofPlan) -> Proof:
    """Both sides are built on the agent as it is now, so they have the same memories unless the edit is to those."""
    launch, (head, changed) = plan.launch, check_proof(proposal=proposal, plan=plan)
    version = store_battery(source=plan.battery)
    with locked(proposal.agent_id):
        require_no_proof_going(proposal)
        candidate = draft(proposal.agent, changed, launch.started_by, f"With proposal {proposal.pk}")
        tasks = list(version.tasks.all())
        runs = [create_run(version, tasks, setup_for(side, launch), launch) for side in (head, candidate)]
        proof = proposal.proofs.create(pairing=pair(runs, launch.trials, sorted(set(launch.tasks))))
        flag_for_battery(proposal, version.definitions)
    advance_pairing(pairing_id=proof.pairing_id)
    return proof


def judge_proofs() -> None:
    """Note the verdicts of those that have ended, so that a policy can act on them. Safe to call at any time."""
    for proof in proofs_to_judge().select_related("pairing__baseline", "pairing__candidate"):
        baseline, candidate = proof.pairing.baseline, proof.pairing.candidate
        proof.verdict, proof.edits = compare_runs(baseline, candidate).verdict, baseline.edits + candidate.edits
        with transaction.atomic():
            proof.save(update_fields=["verdict", "edits"])
            Proposal.objects.filter(pk=proof.proposal_id).update(awaits_policy=True)
