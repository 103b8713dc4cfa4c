from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast, get_args

from django import forms
from django.conf import settings

from runs.core.agents import DEFAULT_AGENT
from runs.core.endpoints import Effort, ModelSettings
from runs.queries.catalogue import listed_agents, listed_batteries, recent_models
from runs.services.launch import DEFAULT_PARALLEL, MAX_PARALLEL, Launch


class _AgentForm(forms.Form):
    agent = forms.ChoiceField(required=False)
    model = forms.CharField(
        required=False,
        max_length=200,
        help_text="An endpoint and a name, like openai/gpt-5-mini. Leave it empty to use the agent's own.",
        widget=forms.TextInput({"list": "recent-models", "autocomplete": "off", "spellcheck": "false"}),
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.label_suffix = ""
        self.recent_models = recent_models()
        # An agent that was asked for may have a model of its own, which must not be replaced unseen.
        if "agent" not in self.initial:
            self.initial.setdefault("model", next(iter(self.recent_models), ""))
        self._offer("agent", dict.fromkeys([DEFAULT_AGENT, *(agent.name for agent in listed_agents())]))

    def _offer(self, field: str, names: Iterable[str]) -> None:
        cast(forms.ChoiceField, self.fields[field]).choices = [(name, name) for name in names]

    def launch(self, started_by: str) -> Launch:
        model, agent = self.cleaned_data["model"] or None, self.cleaned_data["agent"] or None
        return Launch(started_by, model, agent=agent, parallel=1, sandboxed=settings.SANDBOX_RUNS_FROM_PAGES)


class SessionForm(_AgentForm):
    prompt = forms.CharField(label="First message", widget=forms.Textarea({"rows": 6, "autofocus": True}))


class RunForm(_AgentForm):
    battery = forms.ChoiceField()
    trials = forms.IntegerField(label="Trials of each task", min_value=1, initial=1)
    parallel = forms.IntegerField(label="Trials at once", min_value=1, max_value=MAX_PARALLEL, initial=DEFAULT_PARALLEL)
    track = forms.CharField(label="Only this track", required=False)
    task = forms.CharField(label="Only this task", required=False)
    context_window = forms.IntegerField(required=False, min_value=1, max_value=10**9)
    max_output_tokens = forms.IntegerField(label="Output cap, in tokens", required=False, min_value=1, max_value=10**9)
    temperature = forms.FloatField(required=False, min_value=0, max_value=2)
    reasoning_effort = forms.ChoiceField(required=False, choices=[("", "Default"), *((e, e) for e in get_args(Effort))])

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.battery_names = [battery.name for battery in listed_batteries()]
        self._offer("battery", self.battery_names)

    def launch(self, started_by: str) -> Launch:
        data = self.cleaned_data
        chosen = {name: data[name] for name in ModelSettings.model_fields if data[name] not in (None, "")}
        return replace(
            super().launch(started_by),
            model_settings=ModelSettings(**chosen),
            trials=data["trials"],
            parallel=data["parallel"],
            tracks=[data["track"]] if data["track"] else [],
            tasks=[data["task"]] if data["task"] else [],
        )
