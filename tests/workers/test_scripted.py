from workers.scripted import Detour, Part, Script, Step


def conversation(system, opening, *outputs):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": opening}]
    for text in outputs:
        messages += [{"role": "assistant", "content": None}, {"role": "tool", "content": text}]
    return messages


def test_what_the_model_was_told_chooses_its_part():
    careless, careful = Part(when="Sum", told="(?i)guess", step=(Step(say="7"),)), Part(step=(Step(code="sum(x)"),))
    script = Script(part=(careless, careful))
    assert script.next_step(conversation("Guess freely.", "Sum x")).say == "7"
    assert script.next_step(conversation("Be exact.", "Sum x")).code == "sum(x)"


def test_words_from_the_prompt_reach_code_only_as_a_string():
    words = "'); 1 / 0 # {{output}} \\"
    steps = (Step(code="heard = {{words}}"), Step(say="You said {{words}}, and I got {{output}}."))
    script, variables = Script(part=(Part(told="> (?P<words>.*)", step=steps),)), {}
    exec(script.next_step(conversation("", f"> {words}")).code, variables)
    assert variables["heard"] == words
    assert script.next_step(conversation("", f"> {words}", "3\n")).say == f"You said {words}, and I got 3."


def test_after_a_detour_the_blocked_cell_is_tried_again():
    part = Part(step=(Step(code="first"), Step(code="second")))
    script = Script(part=(part,), detour=(Detour(heard="Blocked", step=(Step(code="aside"),)),))
    outputs = ["Blocked.", "ok", "ok", "ok"]
    played = [script.next_step(conversation("", "Work", *outputs[:calls])).code for calls in range(5)]
    assert played == ["first", "aside", "first", "second", None]
