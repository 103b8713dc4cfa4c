"""Checks the tasks that have exact answers. The argument is the task's id."""

import sys
from pathlib import Path

from support import read_json, read_rows, require

LEDGER = [
    ("T098", "2031-09-01", "codlin", 275),
    ("T101", "2031-09-02", "russet", 410),
    ("T104", "2031-09-03", "pippin", 358.5),
    ("T105", "2031-09-04", "pearmain", 1020),
    ("T110", "2031-09-12", "pearmain", 500),
    ("T111", "2031-09-12", "russet", 236),
    ("T112", "2031-09-15", "codlin", 90),
]
# At capacities 8, 16 and 32.
HITS = {
    "skewed": {"fifo": (490, 758, 1111), "lru": (560, 849, 1239), "lfu": (855, 1184, 1474), "opt": (1209, 1569, 1947)},
    "loop": {"fifo": (0, 0, 0), "lru": (0, 0, 0), "lfu": (0, 0, 0), "opt": (532, 1140, 2356)},
    "drift": {"fifo": (901, 1515, 2434), "lru": (956, 1588, 2501), "lfu": (300, 388, 576), "opt": (1703, 2241, 2692)},
}


def agrees(given: object, wanted: object) -> bool:
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(agrees(given.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, set):
        return isinstance(given, list) and sorted(map(str, given)) == sorted(wanted)
    if isinstance(wanted, str):
        return given == wanted
    try:
        return abs(float(given) - wanted) < 0.011
    except (TypeError, ValueError):
        return False


def require_fields(name: str, **wanted: object) -> None:
    given = read_json(name)
    wrong = [key for key, value in wanted.items() if not agrees(given.get(key), value)]
    require(not wrong, f"{name} is wrong about: {', '.join(wrong)}.")


def kernel_state() -> None:
    peaks, means = {"ford": 139, "mill": 199, "weir": 302}, {"ford": 110.59, "mill": 170.15, "weir": 242.66}
    require_fields("levels.json", rows=248, raw_peak=peaks, mean=means)
    files = [str(path) for path in Path().rglob("*") if path.is_file() and path.parts[0] != "acceptance"]
    require(len(files) == 1, f"Only levels.json should be left, but there are: {', '.join(sorted(files))}.")


def nested_agents() -> None:
    depots = {"quay": 145, "dunes": 40, "ridge": 15, "pass": 215}
    require_fields("salt.json", depots=depots, regions={"coast": 185, "hills": 230}, total=415)


def compaction() -> None:
    baseline = {"ticket": "CHG-48213", "baseline_requests": 201, "baseline_median_ms": 109}
    require_fields("incident.json", **baseline, flood_errors=357, out_of_service={"web-04", "web-07", "web-08"})
    require(not Path("baseline.log").exists(), "baseline.log was not deleted.")


def goal() -> None:
    rows = read_rows("ledger.csv", "ticket,date,variety,kg")
    require([row[0] for row in rows] == [row[0] for row in LEDGER], "The ledger's tickets or their order are wrong.")
    for row, wanted in zip(rows, LEDGER, strict=True):
        require(all(map(agrees, row, wanted)), f"The row for {row[0]} is wrong.")


def detach() -> None:
    run = str(read_json("bills.json").get("run"))
    require(not Path("spool.csv").exists(), "The job never consumed its spool.")
    require_fields("status.json", run=run, state="done")
    require_fields("checkpoint.json", run=run, state="waiting")
    require_fields("collected.json", run=run, total_cents=105056, largest="M12")


def research_marathon() -> None:
    rows = read_rows("results.csv", "workload,policy,capacity,hits")
    require(len(rows) == 36, f"results.csv has {len(rows)} rows, not 36.")
    given = {tuple(row[:3]): row[3] for row in rows}
    for workload, policies in HITS.items():
        for policy, counts in policies.items():
            wanted = {(workload, policy, size): hits for size, hits in zip(("8", "16", "32"), counts, strict=True)}
            require(agrees(given, wanted), f"results.csv is wrong about {policy} on {workload}.")


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")]()
