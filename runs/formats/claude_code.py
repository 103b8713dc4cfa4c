"""Claude Code's session logs, with their subagents."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import groupby
from pathlib import Path

from runs.core import events as ev
from runs.core.imports import MAX_TREE_DEPTH, RunFacts, TrialDetails, TrialFacts, first_model, in_order, lone_session
from runs.core.text import one_line
from runs.core.usage import UNMETERED, Tally, one_call
from runs.formats.imports.folder import Folder, Item
from runs.formats.loose import NO_TIME, Loose, is_recent, seconds_between

_MESSAGES = ("user", "assistant", "system")
_IDLE_SECONDS = 5


@dataclass
class Logs:
    """One session's files."""

    id: str
    main: list[Path] = field(default_factory=list)
    children: list[Path] = field(default_factory=list)
    # The ids of its forks, whose files repeat its calls.
    forks: list[str] = field(default_factory=list)


@dataclass
class Reading:
    events: list[ev.Timed]
    version: str
    # The input tokens that adding up every line would give. Each call's usage is repeated on several.
    input_by_line: int


def items(folder: Folder, paths: list[Path], alone: bool) -> Iterator[Item]:
    """For a file named `alone`, children are looked for where Claude Code puts them."""
    if alone and paths and (owner := _owner(folder, paths[0])):
        here = paths[0].parent
        places = (here, here / "subagents", here / paths[0].stem / "subagents")
        beside = [path for place in places for path in folder.children(place) if path.match("agent-*.jsonl")]
        paths = [paths[0], *(path for path in beside if path != paths[0] and _owner(folder, path) == owner)]
    for logs in find_sessions(folder, paths):
        yield Item(folder.signature(logs.main + logs.children), partial(_read, folder, logs))


def find_sessions(folder: Folder, paths: Iterable[Path]) -> list[Logs]:
    sessions: dict[str, Logs] = {}
    for path in paths:
        if owner := _owner(folder, path):
            logs = sessions.setdefault(owner, Logs(owner))
            (logs.children if path.name.startswith("agent-") else logs.main).append(path)
    for path in (path for logs in sessions.values() if not logs.main for path in logs.children):
        folder.skip(path, "It is a subagent of a session that is not here.")
    by_first_call: dict[str, Logs] = {}
    for logs in sorted((logs for logs in sessions.values() if logs.main), key=lambda logs: logs.id):
        calls = (line["message"]["id"].text for line in folder.lines(logs.main[0], mixed=True))
        source = by_first_call.setdefault(next(filter(None, calls), logs.id), logs)
        if source is not logs:
            source.main, source.children = source.main + logs.main, source.children + logs.children
            source.forks.append(logs.id)
    return list(by_first_call.values())


def read_session(folder: Folder, logs: Logs, key: str, cut_as: ev.Outcome | None = None) -> Reading:
    """`cut_as` is for a session that is known to have ended."""
    chains = _chains(folder, logs)
    lines = [line for chain in chains.values() for line in chain]
    results = {line["toolUseResult"]["agentId"].text: name for name, chain in chains.items() for line in chain}
    for name in results.keys() - chains.keys():
        folder.skip(logs.main[0], f'The log of its subagent "{name}" is missing.')
    last = max(filter(None, (line["timestamp"].time for line in lines)), default=NO_TIME)
    cut_as = cut_as or (None if is_recent(last) else "cancelled")
    counted: set[str] = set()
    keys = {name: f"{key}/{number}" if name else key for number, name in enumerate(chains)}
    events: list[ev.Timed] = []
    for name in sorted(chains, key=partial(_depth, results)):
        parent = keys[results.get(name, "") if _depth(results, name) < MAX_TREE_DEPTH else ""] if name else None
        chain = _Chain(keys[name], parent, chains[name], counted)
        events += chain.events(_title(chains, name), cut_as)
        if not name and results.keys() - chains.keys():
            events.insert(
                -1, ev.Timed(last, key, ev.SideCall(model="", usage=UNMETERED, text="Subagents whose logs are missing"))
            )
    by_line = sum(_usage(line["message"]["usage"]).input_tokens for line in lines)
    return Reading(events, next(filter(None, (line["version"].text for line in lines)), ""), by_line)


def _read(folder: Folder, logs: Logs) -> Iterator[RunFacts | TrialFacts]:
    reading, key = read_session(folder, logs, "root"), f"claude-code:{logs.id}"
    if events := in_order(reading.events):
        harness, model = f"claude-code {reading.version}".strip(), first_model(e for e in events if e.session == "root")
        yield RunFacts(
            key=key,
            format="claude-code",
            agent="claude-code",
            harness=harness,
            model=model,
            parts=tuple(f"claude-code:{each}" for each in logs.forks),
        )
        yield lone_session(key, events, TrialDetails(name=logs.id, skipped=folder.take_skipped()))


def _owner(folder: Folder, path: Path) -> str:
    """A resumed session's file can begin with lines of the session before, so its name decides if a line bears it."""
    start = folder.text(path, 2**20)
    if '"sessionId"' not in start or '"parentUuid"' not in start:
        return ""
    ids = (line["sessionId"].text for line in folder.lines(path, mixed=True) if line["type"].text in _MESSAGES)
    first = next(filter(None, ids), "")
    return path.stem if first != path.stem and f'"{path.stem}"' in folder.text(path) and path.stem in ids else first


def _chains(folder: Folder, logs: Logs) -> dict[str, list[Loose]]:
    """Lines by agent id, with "" for the main one. Old logs have subagents' lines among the main one's, with no id."""
    chains: defaultdict[str, list[Loose]] = defaultdict(list, {"": []})
    chain_of: dict[str, str] = {}
    for line in (line for path in logs.main + logs.children for line in folder.lines(path)):
        uuid = line["uuid"].text
        if (
            line["type"].text in _MESSAGES
            and line["sessionId"].text in (logs.id, *logs.forks, "")
            and not (uuid and uuid in chain_of)
        ):
            side = line["agentId"].text or chain_of.get(line["parentUuid"].text) or uuid
            chain_of[uuid] = side if line["isSidechain"] else ""
            chains[chain_of[uuid]].append(line)
    return dict(chains)


def _depth(results: dict[str, str], name: str) -> int:
    depth = 0
    while name and depth < MAX_TREE_DEPTH:
        name, depth = results.get(name, ""), depth + 1
    return depth


def _title(chains: dict[str, list[Loose]], name: str) -> str:
    """A subagent is called what the call that started it described it as."""
    if not name:
        return "root"
    task = chains[name][0]["message"]["content"].prose
    inputs = (block["input"] for line in chains[""] for block in line["message"]["content"])
    described = next((each["description"].text for each in inputs if task and each["prompt"].text == task), "")
    return one_line(described or f"{'warm-up' if task == 'Warmup' else 'agent'}-{name[:12]}", 64)


def _usage(usage: Loose) -> Tally:
    fresh, cached, written = (usage[f"{key}input_tokens"].count for key in ("", "cache_read_", "cache_creation_"))
    total = None if fresh is None else fresh + (cached or 0) + (written or 0)
    return one_call(total, cached, usage["output_tokens"].count, None, written)


@dataclass
class _Chain:
    key: str
    parent: str | None
    lines: Sequence[Loose]
    # The ids of the calls that some chain of the session has recorded.
    counted: set[str]

    def events(self, name: str, cut_as: ev.Outcome | None) -> Iterator[ev.Timed]:
        if not self.lines:
            return
        at = self.lines[0]["timestamp"].time or NO_TIME
        model = next(filter(None, (line["message"]["model"].text for line in self.lines)), "")
        is_chore = bool(self.parent) and self.lines[0]["message"]["content"].prose == "Warmup"
        yield ev.Timed(at, self.key, ev.SessionStarted(name=name, parent=self.parent, model=model, is_chore=is_chore))
        last: ev.Body | None = None
        for when, body in self._bodies(at):
            is_a_new_turn = isinstance(last, ev.Reply) and not last.tool_calls and isinstance(body, ev.Prompt)
            if is_a_new_turn and not self.parent and (when - at).total_seconds() > _IDLE_SECONDS:
                yield from (ev.Timed(at, self.key, ev.Parked(cause="person")), ev.Timed(when, self.key, ev.Woke()))
            yield ev.Timed(when, self.key, body)
            at, last = when, last if getattr(body, "source", "") == "harness" and last else body
        yield from (ev.Timed(at, self.key, body) for body in self._ending(last, cut_as, is_chore))

    def _ending(self, last: ev.Body | None, cut_as: ev.Outcome | None, is_chore: bool) -> Iterator[ev.Body]:
        if isinstance(last, ev.Reply) and (not last.tool_calls or is_chore):
            # A subagent's last words are the result of the call that started it.
            yield from [ev.MessageSent(to=self.parent, text=last.text)] if self.parent and not is_chore else []
            yield ev.SessionEnded(outcome="finished")
        elif isinstance(last, ev.CallFailed):
            yield ev.SessionEnded(outcome="failed", reason=last.message)
        elif cut_as or is_chore:
            yield ev.SessionEnded(outcome=cut_as or "cancelled", reason="Its record stops in the middle of a turn.")

    def _bodies(self, at: datetime) -> Iterator[tuple[datetime, ev.Body]]:
        parts: defaultdict[str, list[Loose]] = defaultdict(list)
        for line in self.lines:
            parts[line["message"]["id"].text].append(line)
        has_task = False
        for line in _last_of_each_run(self.lines):
            when, call = line["timestamp"].time or at, line["message"]["id"].text
            seconds = seconds_between(at, when) or 0
            if line["type"].text == "assistant" and call not in self.counted:
                self.counted.update(filter(None, [call]))
                yield when, self._reply(parts[call] if call else [line], seconds)
            elif line["type"].text == "user":
                yield from ((when, body) for body in _user_line(line, seconds, has_task))
                has_task = has_task or not line["isMeta"]
            elif line["subtype"].text == "compact_boundary":
                yield (
                    when,
                    ev.SideCall(model="", purpose="compaction", usage=UNMETERED, text="The summary for a compaction"),
                )
                before = line["compactMetadata"]["preTokens"].count or 0
                yield when, ev.Compacted(cause=None, tokens_before=before, tokens_after=None, text="")
            at = when

    def _reply(self, lines: Sequence[Loose], seconds: float) -> ev.Reply | ev.CallFailed:
        """One call is logged as a line for each of its blocks, and the last has its final usage."""
        message, blocks = lines[-1]["message"], [block for line in lines for block in line["message"]["content"]]
        text = "\n".join(filter(None, (line["message"]["content"].prose for line in lines)))
        if lines[-1]["isApiErrorMessage"]:
            return ev.CallFailed(model="", message=text)
        calls = {b["id"].text: b for b in blocks if b["type"].text == "tool_use"}
        return ev.Reply(
            model=message["model"].text,
            purpose="subagents" if self.parent else "work",
            usage=Tally() if message["model"].text == "<synthetic>" else _usage(message["usage"]),
            seconds=seconds,
            text=text,
            reasoning="\n".join(filter(None, (block["thinking"].text for block in blocks))),
            tool_calls=tuple(
                ev.ToolCall(id=key, name=b["name"].text, arguments=b["input"].shown) for key, b in calls.items()
            ),
            cut_short=message["stop_reason"].text == "max_tokens",
        )


def _last_of_each_run(lines: Sequence[Loose]) -> Iterator[Loose]:
    """A call ends with the last of its lines in a row."""
    for call, same in groupby(lines, lambda line: line["message"]["id"].text):
        yield from list(same)[-1 if call else 0 :]


def _user_line(line: Loose, seconds: float, has_task: bool) -> Iterator[ev.Body]:
    content = line["message"]["content"]
    for block in (block for block in content if block["type"].text == "tool_result"):
        facts = {"call_id": block["tool_use_id"].text, "text": block["content"].prose, "seconds": seconds}
        yield ev.ToolResult.model_validate(facts | {"status": "error" if block["is_error"] else "ok"})
    if content.prose:
        is_own = line["isMeta"] or line["isCompactSummary"]
        yield ev.Prompt(source="harness" if is_own else "person" if has_task else "task", text=content.prose)
