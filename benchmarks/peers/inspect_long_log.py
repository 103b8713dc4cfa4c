# mypy: ignore-errors
"""Has Inspect run and log one long sample. Arguments: the log folder and the number of steps.

Its own mock model plays the instant model's part, since its HTTP client would take many minutes at this length.
"""

import sys
from collections.abc import Iterator

import inspect_ai
from inspect_ai.model import ModelOutput, ModelUsage, get_model

from benchmarks.peers.inspect_task import trivial_steps
from benchmarks.speed.work import cell, prompt


def replies(steps: int) -> Iterator[ModelOutput]:
    calls = [ModelOutput.for_tool_call("instant", "python", {"code": cell(n, steps)}) for n in range(1, steps + 1)]
    for number, reply in enumerate([*calls, ModelOutput.from_content("instant", "Done.")], 1):
        reply.usage = ModelUsage(input_tokens=60 * number, output_tokens=20, total_tokens=60 * number + 20)
        yield reply


def main(folder: str, steps: int) -> None:
    model = get_model("mockllm/instant", custom_outputs=replies(steps))
    (log,) = inspect_ai.eval(trivial_steps(prompt(steps), 1), model=model, log_dir=folder, display="none")
    (sample,) = log.samples
    outputs = [message.text for message in sample.messages if message.role == "tool"]
    if outputs != [f"'result-{n}-ok'" for n in range(1, steps + 1)]:
        sys.exit(f"The sample has {len(outputs)} outputs, and not the {steps} that were expected.")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
