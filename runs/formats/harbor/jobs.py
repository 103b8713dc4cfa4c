"""Harbor's job folders. A job is one run for each agent and model that it tried."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from runs.core.imports import RunFacts, Skipped, TrialFacts
from runs.core.text import count, listing
from runs.formats.harbor.trials import read_trial, trial_key
from runs.formats.imports.folder import Folder, Item
from runs.formats.imports.secrets import secrets_in, shown_settings, without_secrets
from runs.formats.loose import Loose

MAX_COMMENT_CHARACTERS = 100_000
_SETTINGS = ("agent", "environment", "verifier")


def trials_in(folder: Folder, path: Path) -> list[Path]:
    """A trial's folder is its own only one. One that has only just begun may have nothing but its agent's logs."""
    if _is_trial(folder, path):
        return [path]
    is_job = '"n_total_trials"' in folder.text(path / "result.json", 2**16)
    return [each for each in folder.children(path) if _is_trial(folder, each) or (is_job and (each / "agent").is_dir())]


def items(folder: Folder, job: Path) -> Iterator[Item]:
    trials = trials_in(folder, job)
    is_whole, secrets = job not in trials, frozenset(secrets_in(folder.json(job / "config.json")))
    files = [*folder.children(job), *(trial / "result.json" for trial in trials)]
    yield Item(folder.signature(files), partial(_read_runs, folder, job, trials, is_whole))
    for trial in trials:
        if (trial / "result.json").exists():
            yield Item(folder.signature(folder.files(trial)), partial(_read_trial, folder, job, trial, secrets))


def _is_trial(folder: Folder, path: Path) -> bool:
    return (
        path.is_dir()
        and any('"trial_name"' in folder.text(path / name, 2**12) for name in ("result.json", "config.json"))
        and '"n_total_trials"' not in folder.text(path / "result.json", 2**16)
    )


def _result(folder: Folder, trial: Path) -> Loose:
    """Old results have no copy of their config."""
    result = folder.json(trial / "result.json")
    if not result.items():
        return Loose()
    return result if result["config"] else Loose(result.value | {"config": folder.json(trial / "config.json").value})


def _run_key(folder: Folder, job: Path, result: Loose) -> str:
    """By the config, since a trial that fails early has no `model_info`."""
    config, agent = result["config"], result["config"]["agent"]
    job_id = (
        config["job_id"].text or folder.json(job / "result.json")["id"].text or config["trials_dir"].text or job.name
    )
    names = [agent[name].text for name in ("name", "import_path", "model_name")]
    who = [*names, agent["kwargs"].shown] if any(names) else [result["agent_info"].shown]
    return f"harbor:{job_id}:" + hashlib.sha256("\n".join(who).encode()).hexdigest()[:16]


def _read_trial(folder: Folder, job: Path, trial: Path, secrets: frozenset[str]) -> Iterator[TrialFacts]:
    result = _result(folder, trial)
    folder.take_skipped()
    if result:
        yield read_trial(folder, trial, result, _run_key(folder, job, result), secrets)


def _read_runs(folder: Folder, job: Path, trials: list[Path], is_whole: bool) -> Iterator[RunFacts]:
    keys: defaultdict[str, list[str]] = defaultdict(list)
    sources: defaultdict[str, Counter[str]] = defaultdict(Counter)
    examples: dict[str, Loose] = {}
    for trial in trials:
        if not (result := _result(folder, trial)):
            folder.skip(trial, "The trial has no result. It is still running, or was abandoned.")
            continue
        key = _run_key(folder, job, result)
        keys[key].append(trial_key(result, trial))
        sources[key][result["source"].text] += 1
        if key not in examples or not examples[key]["agent_info"]["model_info"]:
            examples[key] = result
    shared = _job_facts(folder, job, sum(map(len, keys.values())), folder.take_skipped() if examples else ())
    secrets = secrets_in(
        Loose([folder.json(job / "config.json").value, *(each["config"].value for each in examples.values())])
    )
    for key, result in examples.items():
        info, config = result["agent_info"], result["config"]
        agent = info["name"].text or config["agent"]["name"].text or "unknown"
        version = info["version"].text.removeprefix(agent).removeprefix("unknown").strip()
        settings = {name: value.value for name, value in config.items() if name in _SETTINGS or "multiplier" in name}
        yield RunFacts.model_validate(
            shared
            | {
                "key": key,
                "battery": listing(sorted(filter(None, sources[key]))) or "Harbor tasks",
                "agent": agent,
                "harness": f"{agent} {version}".strip(),
                "model": info["model_info"]["name"].text or config["agent"]["model_name"].text,
                "settings": shared["settings"] | shown_settings(Loose(settings)),
                "comment": without_secrets(shared["comment"], secrets, guess=True),
                "trial_keys": keys[key] if is_whole else None,
            }
        )


def _job_facts(folder: Folder, job: Path, found: int, skipped: tuple[Skipped, ...]) -> dict[str, Any]:
    result, config = folder.json(job / "result.json"), folder.json(job / "config.json")
    planned, comments = (
        result["n_total_trials"].count,
        [p for p in folder.children(job) if p.name.lower() == "comments.md"],
    )
    is_unfinished = planned is not None and not result["finished_at"] and found < planned
    retries = result["stats"]["n_retries"].count
    if retries:
        skipped += (
            Skipped(
                path="result.json", why=f"Harbor deleted {count(retries, 'attempt')} that it retried, with their usage."
            ),
        )
    settings = {"job": config["job_name"].value, "harbor": folder.json(job / "lock.json")["harbor"]["version"].value}
    return {
        "format": "harbor",
        "settings": shown_settings(Loose(settings)),
        "comment": folder.text(comments[0], MAX_COMMENT_CHARACTERS).strip() if comments else "",
        "unfinished": f"The job had not finished: {found:,} of its {count(planned or 0, 'trial')} had a result."
        * is_unfinished,
        "skipped": skipped,
        "has_all_trials": planned is not None and found >= planned,
    }
