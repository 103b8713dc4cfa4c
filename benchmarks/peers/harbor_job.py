# mypy: ignore-errors
"""Writes a finished job with Harbor's own types, since running one needs Docker.

Arguments: the job's folder, and the numbers of tasks, of tries at each, and of steps in each.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from harbor.models.job.config import JobConfig
from harbor.models.job.result import JobResult, JobStats
from harbor.models.trajectories import Trajectory
from harbor.models.trial.result import TrialResult

from benchmarks.speed.work import cell, prompt


def trajectory(steps: int) -> Trajectory:
    def step(number: int) -> dict[str, object]:
        call = {"tool_call_id": f"call_{number}", "function_name": "python", "arguments": {"code": cell(number, steps)}}
        return {
            "source": "agent",
            "message": "",
            "tool_calls": [call],
            "observation": {"results": [{"source_call_id": f"call_{number}", "content": f"'result-{number}-ok'"}]},
            "metrics": {"prompt_tokens": 60 * number, "completion_tokens": 20},
        }

    said = [{"source": "user", "message": prompt(steps)}, *map(step, range(1, steps + 1))]
    said.append({"source": "agent", "message": "Done."})
    now = datetime.now(UTC).isoformat()
    numbered = [{"step_id": number, "timestamp": now, **each} for number, each in enumerate(said, 1)]
    return Trajectory(session_id=uuid4().hex, agent={"name": "scripted", "version": "1"}, steps=numbered)


def write_trial(job: Path, task: str, attempt: int, steps: int) -> TrialResult:
    folder, now = job / f"{task}__{attempt}", datetime.now(UTC)
    agent = {"name": "scripted", "model_name": "local/instant"}
    result = TrialResult(
        task_name=task,
        trial_name=folder.name,
        trial_uri=folder.as_uri(),
        task_id={"path": task},
        source="steps",
        task_checksum=task,
        config={"task": {"path": task, "source": "steps"}, "trial_name": folder.name, "agent": agent},
        agent_info={"name": "scripted", "version": "1", "model_info": {"name": "instant", "provider": "local"}},
        agent_result={"n_input_tokens": 60, "n_output_tokens": 20},
        verifier_result={"rewards": {"reward": 1}},
        started_at=now,
        finished_at=now,
    )
    (folder / "agent").mkdir(parents=True)
    (folder / "config.json").write_text(result.config.model_dump_json(indent=4))
    (folder / "result.json").write_text(result.model_dump_json(indent=4))
    (folder / "agent" / "trajectory.json").write_text(json.dumps(trajectory(steps).to_json_dict()))
    return result


def main(job: Path, tasks: int, tries: int, steps: int) -> None:
    names, now = [f"task-{number:04}" for number in range(1, tasks + 1)], datetime.now()
    trials = [write_trial(job, name, attempt, steps) for name in names for attempt in range(1, tries + 1)]
    stats = JobStats.from_trial_results(trials, n_total_trials=len(trials))
    result = JobResult(id=uuid4(), started_at=now, finished_at=now, n_total_trials=len(trials), stats=stats)
    (job / "config.json").write_text(JobConfig(job_name=job.name, n_attempts=tries).model_dump_json(indent=4))
    (job / "result.json").write_text(result.model_dump_json(indent=4, exclude={"trial_results"}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
