import csv
import json
from pathlib import Path
from statistics import mean

rows = list(csv.DictReader(Path("readings.csv").read_text().splitlines()))
Path("readings.csv").unlink()
levels = {(row["station"], int(row["day"])): int(row["level_cm"]) for row in rows if row["level_cm"] != "-999"}
stations = sorted({station for station, _ in levels})
peaks = {name: max(cm for (station, _), cm in levels.items() if station == name) for name in stations}
levels |= {(station, day): cm - 35 for (station, day), cm in levels.items() if station == "weir" and day >= 40}
means = {name: round(mean(cm for (station, _), cm in levels.items() if station == name), 2) for name in stations}
Path("levels.json").write_text(json.dumps({"rows": len(levels), "raw_peak": peaks, "mean": means}))
