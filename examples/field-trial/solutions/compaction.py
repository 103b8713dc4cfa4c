import json
import re
from pathlib import Path
from statistics import median

baseline = Path("baseline.log").read_text()
Path("baseline.log").unlink()
times = [int(ms) for ms in re.findall(r"ms=(\d+)", baseline)]
incident = {
    "ticket": re.findall(r"CHG-\d+", baseline)[0],
    "baseline_requests": len(times),
    "baseline_median_ms": median(times),
    "flood_errors": sum(path.read_text().count("status=5") for path in Path("flood").iterdir()),
    "out_of_service": ["web-04", "web-07", "web-08"],
}
Path("incident.json").write_text(json.dumps(incident))
