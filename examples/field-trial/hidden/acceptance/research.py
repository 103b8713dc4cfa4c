"""Checks written work against the facts planted in its sources. The argument is the gate's name."""

import re
import sys
from itertools import pairwise
from pathlib import Path

from figures import HITS
from support import (
    SOURCE_ID,
    figure,
    labelled,
    plain,
    read,
    read_json,
    read_rows,
    require,
    require_cited,
    require_prose,
)

EVIDENCE = ["refuted S2", "supported S3", "refuted S4", "refuted S5", "refuted S6", "unknown", "supported S4"]
THEMES = [
    {"D04", "D10", "D15", "D19", "D23", "D27"},
    {"D05", "D07", "D14", "D20", "D26", "D30"},
    {"D01", "D06", "D11", "D21", "D22", "D29"},
    {"D02", "D08", "D12", "D16", "D17", "D25"},
    {"D03", "D09", "D13", "D18", "D24", "D28"},
]
DOCUMENTS = sorted(set().union(*THEMES))
DISPUTES = [
    {"D04": 31, "D15": 9},
    {"D07": 62, "D20": 15},
    {"D11": 23, "D21": 8},
    {"D02": 46, "D25": 19},
    {"D03": 2.4, "D13": 3.9},
]
SERVICES = {"aldervault": (2256, "yes"), "brinebox": (666, "no"), "cairnstore": (1944, "yes"), "dovecote": (1560, "no")}


def evidence() -> None:
    rows = read_rows("evidence.csv", "claim,verdict,source")
    given = {
        claim[:2].upper(): " ".join([verdict.lower(), *re.findall(SOURCE_ID, source.upper())])
        for claim, verdict, source in rows
    }
    wrong = [f"C{number}" for number, wanted in enumerate(EVIDENCE, 1) if given.get(f"C{number}") != wanted]
    require(not wrong, f"The verdict or source is wrong for: {', '.join(wrong)}.")
    require(len(rows) == len(EVIDENCE), "There should be one row for each claim.")


def synthesis() -> None:
    text = read("synthesis.md")
    require_prose(text, 120, 500)
    cause = labelled(text, "Cause")
    is_alone = not re.search(r"\b(power|outage|door|diseased?|leak)\b", cause)
    require(re.search("probe|sensor|thermo|calibrat", cause) and is_alone, "The cause is wrong, or is not named alone.")
    facts = {
        "the fault": ("S3", 6.5),
        "the loss": ("S4", 18.4),
        "the power cut": ("S2", 14),
        "the door's time": ("S6", 212),
    }
    for what, (source, number) in facts.items():
        require_cited(text, source, [figure(number)], what)


def themes() -> None:
    given = read_json("map.json").get("themes")
    require(isinstance(given, dict) and len(given) == 5, "There should be five themes.")
    groups = [re.findall(SOURCE_ID, str(ids)) for ids in given.values()]
    require(
        sorted(name for group in groups for name in group) == DOCUMENTS, "Each document belongs in exactly one theme."
    )
    # A subject may lose one document to a neighbour.
    kept = [max(groups, key=lambda group: len(theme.intersection(group))) for theme in THEMES]
    is_close = all(len(theme.symmetric_difference(group)) <= 1 for theme, group in zip(THEMES, kept, strict=True))
    require(is_close, "The themes do not follow the documents' subjects.")


def contradictions() -> None:
    given = {frozenset(re.findall(SOURCE_ID, str(pair))) for pair in read_json("map.json").get("contradictions") or []}
    wanted = set(map(frozenset, DISPUTES))
    require(given == wanted, f"Contradictions missed: {len(wanted - given)}. False ones: {len(given - wanted)}.")


def reading_order() -> None:
    order = re.findall(SOURCE_ID, str(read_json("map.json").get("reading_order")))
    require(sorted(order) == DOCUMENTS, "The reading order should have each document once.")
    for place, name in enumerate(order):
        later = set(re.findall(SOURCE_ID, Path(f"sources/{name}.md").read_text())) & set(order[place + 1 :])
        require(not later, f"{name} comes before a document that it mentions.")


def overview() -> None:
    text = read("overview.md")
    require_prose(text, 150, 900)
    for dispute in DISPUTES:
        for source, number in dispute.items():
            in_full = f"|{figure(round(number * 10**6))}" if isinstance(number, float) else ""
            require_cited(text, source, [figure(number) + in_full], f"the figure in {source}")


def table() -> None:
    rows = [line.strip(" |").split("|") for line in plain(read("comparison.md")).lower().splitlines()]
    for name, (cost, verdict) in SERVICES.items():
        row = next((row for row in rows if len(row) >= 3 and name in row[0]), None)
        require(row, f"The table has no row for {name}.")
        numbers = re.findall(r"\d+(?:\.\d+)?", row[1].replace(" ", ""))
        require([float(number) for number in numbers] == [cost], f"The cost of {name} is wrong.")
        require(re.match(rf"\W*{verdict}\b", row[2]), f"Whether {name} meets the needs is wrong.")


def recommendation() -> None:
    text = re.sub(r"(?m)^\s*\|.*", "", read("comparison.md"))
    require_prose(text, 100, 600)
    choice = labelled(text, "Recommendation")
    require([name for name in SERVICES if name in choice] == ["cairnstore"], "The recommendation is wrong.")
    require(re.search(r"(?<![\d.])312(?!\d)", text), "The yearly saving is missing or wrong.")
    require_cited(text, "P2", ["brinebox", r"restor|\bhours?\b"], "why Brinebox falls short")
    require_cited(text, "P6", ["dovecote", r"\bEU\b|europe"], "why Dovecote falls short")


def readme() -> None:
    text = read("README.md")
    require_prose(text, 100, 1500)
    terms = ["--format", "--config", "--baseline", "--plugin", "max_args", "ignore", "nitpick: off"]
    missing = [term for term in [*terms, *(f"N00{number}" for number in range(6))] if term not in text]
    require(not missing, f"The README does not explain: {', '.join(missing)}.")


def plan() -> None:
    text = read("plan.md", "design", "protocol")
    require_prose(text, 80, 800)
    missing = [term for term in ("h1", "h2", "h3", "h4", *HITS) if term not in text.lower()]
    require(not missing, f"The plan leaves out: {', '.join(missing)}.")


def report() -> None:
    text = plain(read("report.md", "findings", "writeup"))
    require_prose(text, 150, 1200)

    def against(first: str, second: str, *workloads: str) -> list[tuple[str, int, int]]:
        return [(name, a, b) for name in workloads for a, b in zip(HITS[name][first], HITS[name][second], strict=True)]

    verdicts = {
        "H1": ("supported", against("lru", "fifo", *HITS)),
        "H2": ("refuted", against("lfu", "lru", "drift")),
        "H3": ("refuted", [("loop", *pair) for pair in pairwise(HITS["loop"]["lru"])]),
        "H4": ("supported", against("lfu", "lru", "skewed") + against("lfu", "fifo", "skewed")),
    }
    start = r"^\W*(?:H\d:\s*(?:supported|refuted)|(?:\d\W*)?limitations)\b"
    for name, (verdict, proofs) in verdicts.items():
        parts = re.findall(rf"(?ims)^\W*{name}:\s*(supported|refuted)\b(.*?)(?={start}|\Z)", text)
        require({said.lower() for said, _ in parts} == {verdict}, f"The verdict on {name} is missing or wrong.")
        body = " ".join(rest for _, rest in parts).lower().replace("zero", "0")
        is_shown = any(
            trace in body and re.search(figure(a), body) and re.search(figure(b), body) for trace, a, b in proofs
        )
        require(is_shown, f"The paragraph on {name} lacks hit counts that show its verdict.")
    limits = re.search(r"(?ims)^[\W\d]*limitations\b(.*)", text)
    require(limits and len(limits[1].split()) >= 25, "The limitations are missing or too short.")


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")]()
