# mypy: ignore-errors
"""The trivial task, for Inspect. Its tool runs in Inspect's own process, which is the cheapest way that it has."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import Tool, tool


@tool
def python() -> Tool:
    async def execute(code: str) -> str:
        """Evaluate a Python expression.

        Args:
            code: The expression.
        """
        return repr(eval(code, {}))

    return execute


@task
def trivial_steps(prompt: str, samples: int) -> Task:
    dataset = [Sample(input=prompt, target="Done") for _ in range(samples)]
    return Task(dataset=dataset, solver=[use_tools(python()), generate()], scorer=includes())
