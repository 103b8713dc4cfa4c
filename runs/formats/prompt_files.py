"""Prompts are Markdown files beside the code that uses them, with $names to fill in."""

from functools import cache
from importlib.resources import files
from string import Template


def fill(package: str, template: str, /, **values: object) -> str:
    return _read(package, template).substitute(values)


@cache
def _read(package: str, template: str) -> Template:
    return Template(files(package).joinpath(f"{template}.md").read_text(encoding="utf-8").strip())
