"""What the harness says to a model in the course of a session."""

from functools import cache
from importlib.resources import files
from string import Template


@cache
def _template(name: str) -> Template:
    return Template(files(__name__).joinpath(f"{name}.md").read_text(encoding="utf-8").strip())


def prompt(template: str, /, **values: object) -> str:
    return _template(template).substitute(values)
