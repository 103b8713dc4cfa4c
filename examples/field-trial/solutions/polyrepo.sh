set -e
cat > core/jobcore.py <<'PYTHON'
import json
from dataclasses import asdict, dataclass

PRIORITIES = ("high", "normal", "low")


@dataclass(frozen=True)
class Job:
    kind: str
    payload: str
    attempts: int = 0
    priority: str = "normal"

    def __post_init__(self) -> None:
        if self.priority not in PRIORITIES:
            raise ValueError(f"unknown priority {self.priority}")


def encode(job: Job) -> str:
    return json.dumps({"v": 2, **asdict(job)})


def decode(text: str) -> Job:
    fields = json.loads(text)
    version = fields.pop("v")
    if version not in (1, 2):
        raise ValueError(f"unknown envelope version {version}")
    if version == 1 and fields["kind"].startswith("urgent:"):
        fields |= {"kind": fields["kind"].removeprefix("urgent:"), "priority": "high"}
    return Job(**fields)
PYTHON
sed -i -e 's/request\["payload"\]/&, priority=request.get("priority", Job.priority)/' \
    -e 's/except KeyError/except (KeyError, ValueError)/' api/jobapi.py
sed -i -e 's/import Job/import PRIORITIES, Job/' \
    -e 's/job.attempts + 1/&, job.priority/' \
    -e 's/in jobs:/in sorted(jobs, key=lambda job: PRIORITIES.index(job.priority)):/' worker/jobworker.py
sed -i -e 's/"1.4.2"/"1.5.0"/; s/"0.9.1"/"0.10.0"/; s/"2.0.3"/"2.1.0"/; s/>=1\../>=1.5/' */pyproject.toml
