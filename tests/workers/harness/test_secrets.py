import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runs.core.batteries import Task
from runs.core.text import mask
from workers.sandbox import masking

SECRET = "zq7Xzq8Y-zq9Z_zq0W"


async def test_no_part_of_a_secret_reaches_the_records_the_workspace_or_the_model(player):
    player.lent = {"TOKEN": SECRET}
    player.task = Task(id="t", prompts=("the-task",), gates=(), wake="tick", secrets=("TOKEN",))
    played = await player.play(
        """
        import os
        value = os.environ["TOKEN"]
        await memory.remember("Token " + value); await memory.log("x" * 105 + value)
        await memory.curate("Ours.", team=value); rlm.harness.create_memory("Key " + value, "Kept.")
        os.mkdir(value); os.symlink(value, "link"); open(value + "/a.txt", "w").write("key=" + value)
        print(value, end="")
        """,
        "print('x' * 7990 + value + 'y' * 9000)",
    )
    assert played.outputs[0] == "[secret]" and player.endpoint.tool_outputs() == played.outputs
    assert played.file("[secret]/a.txt") == "key=[secret]" and len(played.of("refined")) == 4
    assert "zq7" not in f"{played.trace.events} {played.tree} {json.dumps(player.endpoint.requests)}"


async def test_the_model_is_not_sent_a_secret_that_a_person_typed(player):
    player.lent = {"TOKEN": SECRET}
    player.use({"soul.md": f"Use {SECRET}."})
    player.task = Task(id="t", prompts=(f"the-task {SECRET}",), gates=(), wake="chat", secrets=("TOKEN",))
    await player.play()
    sent = json.dumps(player.endpoint.requests)
    assert "the-task [secret]" in sent and SECRET not in sent


@given(st.lists(st.sampled_from(["abcdef", "abcdefgh", "abc", "gh", " "]), max_size=12), st.integers(1, 12))
def test_a_file_is_masked_wherever_its_chunks_end(pieces, chunk_bytes):
    text, secrets = "".join(pieces), ["abcdefgh", "abcdef"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masking, "CHUNK_BYTES", chunk_bytes)
        assert masking.masked_file(io.BytesIO(text.encode()), secrets).read() == mask(text, secrets).encode()


def test_a_binary_file_keeps_its_length():
    assert masking.masked_file(io.BytesIO(b"\0" + b"0123456789!"), ["0123456789"]).read() == b"\0[secret]**!"
