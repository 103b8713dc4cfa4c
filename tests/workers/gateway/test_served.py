"""An outside harness speaks Chat Completions, whichever provider the run uses."""

import json

import pytest

from runs.core.endpoints import ModelChoice, ModelSettings
from workers.gateway import anthropic
from workers.gateway.gateway import DIALECTS
from workers.gateway.served import Refusal, Translator, completion

USER = {"role": "user", "content": [{"type": "text", "text": "Go."}]}
CALL = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": '{"command":"ls"}'}}
HISTORY = [USER, {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c1", "content": "a"}]


def model(api, name="m", **settings):
    return ModelChoice(endpoint="e", name=name, url="http://model.test", api=api, settings=ModelSettings(**settings))


def sent(translator, **body):
    asked = translator.read(json.dumps(body).encode())
    return DIALECTS[asked.model.api].encode(asked.model, asked.request, "").body


@pytest.mark.parametrize("api", DIALECTS)
def test_a_history_that_the_provider_never_saw_is_put_in_its_form(api):
    body = sent(Translator(model(api), {}), messages=HISTORY)
    assert len(body["messages"]) == 3 and "system" not in body
    assert all(word in json.dumps(body["messages"][1]) for word in ("c1", "bash", "ls"))


def test_a_null_is_the_same_as_a_field_that_is_left_out():
    translator, nulls = Translator(model("openai"), {}), dict.fromkeys(["tool_call_id", "tool_calls", "name"])
    padded = sent(translator, model=None, functions=None, messages=[nulls | message for message in HISTORY])
    assert padded == sent(translator, messages=HISTORY)


def test_signed_thinking_goes_back_though_the_harness_dropped_it():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    use = {"type": "tool_use", "id": "c1", "name": "bash", "input": {"command": "ls"}}
    usage = {"input_tokens": 5, "cache_read_input_tokens": 7, "output_tokens": 2}
    translator = Translator(chosen := model("anthropic"), {})
    answer = anthropic.decode(chosen, {"content": [thinking, use], "usage": usage})
    translator.remember(chosen, answer.message)
    assert sent(translator, messages=HISTORY)["messages"][1]["content"] == [thinking, use]
    given = completion("id", chosen, answer)
    assert (given["usage"]["prompt_tokens"], given["choices"][0]["finish_reason"]) == (12, "tool_calls")


def test_the_run_decides_the_model_and_the_settings_that_it_has():
    translator = Translator(model("openai", temperature=0), {"light": model("openai", "small")})
    body = sent(translator, model="dearest", messages=[USER], temperature=1, max_completion_tokens=7)
    assert (body["model"], body["temperature"], body["max_tokens"]) == ("m", 0, 7)
    assert sent(translator, model="light", messages=[USER])["model"] == "small"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"messages": [USER], "stop": ["x"], "tool_choice": "auto"}, "cannot pass stop on"),
        ({"messages": [USER], "functions": [{"name": "bash"}]}, 'as "tools"'),
        ({"messages": HISTORY[::2]}, "which is no call"),
        ({"messages": [{"role": "system", "content": "Hi."}]}, "no user message"),
    ],
)
def test_what_cannot_be_passed_on_is_refused(body, cause):
    with pytest.raises(Refusal, match=cause):
        sent(Translator(model("anthropic"), {}), **body)
