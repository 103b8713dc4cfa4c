import argparse
import json
import runpy
import sys
import tomllib
from collections import Counter
from pathlib import Path

from .rules import review


def files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        file for file in path.rglob("*.py") if not any(part[0] == "." for part in file.relative_to(path).parts[:-1])
    ]


def findings(options: argparse.Namespace) -> list[dict[str, object]]:
    file = options.config or Path("nitpick.toml")
    config = tomllib.loads(file.read_text()) if options.config or file.exists() else {}
    if unknown := set(config) - {"max_args", "ignore"}:
        raise ValueError(f"{file} has an unknown key: {min(unknown)}")
    plugins = [runpy.run_path(name)["check"] for name in options.plugin]
    baseline = json.loads(options.baseline.read_text()) if options.baseline else []
    known, found = Counter((item["path"], item["code"]) for item in baseline), []
    for path in sorted({str(file) for given in options.paths for file in files_at(given)}):
        for line, code, message in review(Path(path).read_bytes(), config.get("max_args", 5), plugins):
            known[path, code] -= 1
            if known[path, code] < 0 and code not in config.get("ignore", []):
                found.append({"path": path, "line": line, "code": code, "message": message})
    return found


def main() -> int:
    parser = argparse.ArgumentParser(prog="nitpick")
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--format", choices=["text", "json"], default="text")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--plugin", action="append", default=[])
    options = parser.parse_args()
    try:
        found = findings(options)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    lines = "".join("{path}:{line}: {code} {message}\n".format(**item) for item in found)
    sys.stdout.write(json.dumps(found) if options.format == "json" else lines)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
