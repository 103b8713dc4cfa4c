import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def example(page, heading, language):
    """The first block in that language under a heading, so that a test runs what the manual shows."""
    section = (DOCS / page).read_text().partition(f"# {heading}\n")[2]
    return re.search(rf"(?s)```{language}\n(.*?)```", section)[1]
