"""Forms for proofs and bisections. They start with what the evidence suggests, so that one click is enough."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from django import forms
from django.http import QueryDict

from runs.core.errors import BadInput
from runs.core.statistics import MAX_ROUNDS
from runs.models import Agent, BatteryVersion, Proposal
from runs.queries.catalogue import listed_batteries, recent_models
from runs.queries.estimates import Estimate
from runs.queries.lookups import find_battery
from runs.queries.proposals import evidence_of
from runs.queries.runs import listed_runs
from runs.services.launch import Launch, launch_from_page
from runs.services.proofs import ProofPlan, estimate_proof


class _TrialsForm(forms.Form):
    battery = forms.ChoiceField()
    model = forms.CharField(
        required=False,
        max_length=200,
        help_text="Leave it empty to use the agent's own.",
        widget=forms.TextInput({"list": "recent-models", "autocomplete": "off", "spellcheck": "false"}),
    )

    def __init__(self, data: QueryDict | None, agent: Agent, initial: dict[str, Any]) -> None:
        names = [battery.name for battery in listed_batteries().exclude(current=None)]
        latest = listed_runs().filter(revision__agent=agent, version__battery__isnull=False).first()
        usual = {"battery": latest.title, "model": latest.model_name} if latest else {"battery": next(iter(names), "")}
        super().__init__(data, initial=usual | initial, label_suffix="")
        self.agent, self.recent_models = agent, recent_models()
        cast(forms.ChoiceField, self.fields["battery"]).choices = [(name, name) for name in names]

    def chosen(self, name: str) -> Any:
        return self.cleaned_data.get(name) if self.is_bound and self.is_valid() else self[name].initial

    @cached_property
    def version(self) -> BatteryVersion | None:
        return find_battery(self.chosen("battery")) if self.chosen("battery") else None

    def _launch(self, started_by: str, **facts: Any) -> Launch:
        return replace(launch_from_page(started_by), agent=self.agent.name, model=self.chosen("model") or None, **facts)


class ProofForm(_TrialsForm):
    targets = forms.CharField(
        required=False,
        help_text="The tasks it should help, with commas between. The others are checked for harm. Empty means all.",
    )
    rounds = forms.IntegerField(label="Rounds, at most", min_value=1, max_value=MAX_ROUNDS, initial=MAX_ROUNDS)

    def __init__(self, data: QueryDict | None, *, proposal: Proposal) -> None:
        # An imported trial's battery and model may not be here to be run.
        trials = [e.trial for e in evidence_of(proposal) if e.trial.gate_count and not e.trial.run.imported_from]
        initial = {"battery": trials[0].run.title, "model": trials[0].run.model_name} if trials else {}
        failed = [t.task.key for t in trials if t.status == "fail" and t.run.title == initial["battery"]]
        initial["targets"] = ", ".join(dict.fromkeys(failed))
        if last := proposal.proofs.select_related("pairing__baseline__version__battery").first():
            run, targets = last.pairing.baseline, ", ".join(last.pairing.targets)
            initial = {"battery": run.title, "model": run.model_name, "targets": targets}
        super().__init__(data, proposal.agent, initial)
        self.proposal = proposal

    @property
    def estimate(self) -> Estimate | None:
        if self.version is None or self.errors:
            return None
        chosen = {name: self.chosen(name) for name in ("battery", "model", "rounds")}
        try:
            return estimate_proof(proposal=self.proposal, tasks=self.version.definitions, **chosen)
        except BadInput:
            # Wrong settings must not keep anyone from reviewing. Starting the proof names the fault.
            return None

    def plan(self, started_by: str) -> ProofPlan:
        assert self.version is not None
        typed, known = self.chosen("targets"), set(self.version.tasks.values_list("key", flat=True))
        targets = [typed] if typed in known else [name.strip() for name in typed.split(",") if name.strip()]
        return ProofPlan(self.version, self._launch(started_by, trials=self.chosen("rounds"), tasks=targets))


class BisectForm(_TrialsForm):
    task = forms.CharField(label="The task that broke", max_length=200)
    memories = forms.BooleanField(label="Suspect memory-only revisions too", required=False)

    def launch(self, started_by: str) -> Launch:
        return self._launch(started_by, tasks=[self.chosen("task")])
