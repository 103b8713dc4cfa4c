from contextlib import nullcontext
from dataclasses import dataclass

from runs.core.agents import AgentState
from runs.core.attempts import Assignment, AttemptResult
from runs.core.endpoints import Endpoint, ModelSettings
from runs.core.limits import resolve_limits
from runs.core.trees import read_text, read_tree
from runs.core.usage import Tally
from runs.formats.battery import read_battery
from runs.formats.endpoints import choose_model
from tests.support.files import task, write
from workers.attempt import Attempt
from workers.checking import ThrowawayStore
from workers.gateway.access import Access


@dataclass
class Played:
    result: AttemptResult
    events: list
    store: ThrowawayStore

    def of(self, kind, session=None):
        return [body for key, body in self.events if body.kind == kind and session in (None, key)]

    @property
    def outputs(self):
        return [body.text for body in self.of("tool-result")]

    @property
    def usage(self):
        return sum((body.usage for body in self.of("reply") + self.of("call-failed")), Tally())

    @property
    def tree(self):
        return read_tree(self.store, self.result.final_tree)

    def file(self, path):
        return read_text(self.store, self.tree[path].content)


class Player:
    def __init__(self, bench, endpoint, folder):
        self.bench, self.endpoint, self.folder = bench, endpoint, folder
        self.agent, self.key, self.endpoint_options = AgentState(), "", {}
        self.model_name, self.model_settings = "test", ModelSettings()
        self.shared_slot = lambda url, limit: nullcontext()
        bench.work_folder.mkdir()

    async def play(self, *steps, gate='file = "done.txt"', keys="", files=None, battery=None):
        """Run one task, on which the model takes these steps."""
        self.endpoint.script("", *steps)
        text = battery or task("the-task", gate, keys)
        source = read_battery(write(self.folder / "battery", {"battery.toml": text, **(files or {})}))
        endpoints = {"local": Endpoint(url=self.endpoint.url, key_env="LOCAL_KEY", **self.endpoint_options)}
        model = choose_model(f"local/{self.model_name}", endpoints).with_settings(self.model_settings)
        first = source.battery.tasks[0]
        assignment = Assignment(first, self.agent, model, resolve_limits(first))
        access, events = Access("tester", endpoints, {"local": self.key}), []
        store = ThrowawayStore(source.files, self.bench.work_folder)
        attempt = Attempt(assignment, self.bench, access, store, self.shared_slot, lambda *event: events.append(event))
        return Played(await attempt.run(), events, store)
