"""Undoing changes to an agent. Each undoing is a revision too, and can be undone in the same way."""

from runs.core.errors import Refused
from runs.core.merge import edited
from runs.core.text import listing, one_line
from runs.models import Decision, Proposal, Revision
from runs.queries.agents import reversal, tree_of, with_memories_of
from runs.queries.proposals import approval_of
from runs.services.corrections import checked_reason
from runs.services.revisions import Change, change_agent, locked
from runs.services.storage import FileStore


def revert_proposal(*, proposal: Proposal, author: str, why: str = "") -> Revision:
    approval = approval_of(proposal)
    if approval is None:
        raise Refused(f"Proposal {proposal.pk} is {proposal.status}, and was never applied.")
    return revert_revision(revision=approval, author=author, why=why)


def revert_revision(*, revision: Revision, author: str, why: str = "") -> Revision:
    """Takes out this one change, and keeps those after it."""
    why = checked_reason(why, required=False)
    if revision.before_id is None:
        raise Refused(f"Revision {revision.pk} is the agent's first, so there is nothing before it.")
    approved = Proposal.objects.filter(decisions__revision=revision, decisions__revision__kind=Revision.Kind.APPROVAL)

    def decide(head: Revision) -> Change:
        undone, proposal = reversal(revision, head), approved.first()
        if proposal and proposal.status == Proposal.Status.REVERTED:
            raise Refused(f"Proposal {proposal.pk} has been reverted already, so nothing was changed.")
        if undone.conflicts:
            raise _conflict(revision, undone.conflicts)
        if undone.is_empty:
            raise Refused(f"The change of revision {revision.pk} is gone already, so nothing was changed.")
        tree = edited(FileStore(), tree_of(head.snapshot_id), undone.edits)
        summary = f"Reverted revision {revision.pk}: {one_line(revision.why, 100)}"
        return Change(
            tree, summary, Decision.Action.REVERT, author, why, proposal.pk if proposal else None, revision.pk
        )

    return change_agent(revision.agent, decide)


def roll_back(*, revision: Revision, author: str, why: str = "", memories_too: bool = False) -> Revision:
    """Restores the revision's files. Memories and lessons stay as they are now, unless `memories_too`."""
    why = checked_reason(why, required=False)

    def decide(head: Revision) -> Change:
        now, then = tree_of(head.snapshot_id), tree_of(revision.snapshot_id)
        tree = then if memories_too else with_memories_of(then, now)
        if tree == now:
            but = ", but for memories written since" * (now != then)
            raise Refused(f"The agent is as it was at revision {revision.pk} already{but}, so nothing was changed.")
        summary = f"Rolled back to revision {revision.pk}{', memories too' * memories_too}."
        return Change(tree, summary, Decision.Action.ROLLBACK, author, why, subject_id=revision.pk)

    return change_agent(revision.agent, decide, mends_faults=True)


def keep_revision(*, revision: Revision, author: str) -> None:
    """A person has looked at a flagged edit, or at what a policy applied."""
    with locked(revision.agent_id) as agent:
        if Revision.objects.filter(pk=revision.pk, awaits_look=True).update(awaits_look=False):
            agent.decisions.create(action=Decision.Action.KEEP, author=author, subject=revision)


def _conflict(revision: Revision, paths: list[str]) -> Refused:
    later = revision.agent.revisions.filter(pk__gt=revision.pk).values_list("id", "paths")
    numbers = listing(str(number) for number, touched in later if set(touched) & set(paths))
    cause = f"the same lines of {listing(paths)} were changed later" + f", in revision {numbers}" * bool(numbers)
    shown = f"The dashboard shows the conflict at {revision.get_absolute_url()}"
    return Refused(f"Revision {revision.pk} cannot be reverted: {cause}. Nothing was changed. {shown}")
