import textwrap


def write(folder, files):
    """Text is dedented, and bytes are written as they are."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return folder


def writing(files):
    """A cell that writes these files."""
    lines = [
        f"p = Path({name!r}); p.parent.mkdir(parents=True, exist_ok=True); p.write_text({textwrap.dedent(text)!r})"
        for name, text in files.items()
    ]
    return "\n".join(["from pathlib import Path", *lines])


def task(name, gate='file = "done.txt"', keys=""):
    """A task whose prompt is its name."""
    return f'[[task]]\nid = "{name}"\nprompt = "{name}"\n{keys}\n[[task.gate]]\nname = "check"\n{gate}\n'


WRITE_DONE = "open('done.txt', 'w').write('done')"
