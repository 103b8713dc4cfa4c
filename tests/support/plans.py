import json

NOTE = "Wait for your children with rlm.wait() before you end your turn."


def plan(action="create", path="notes/wait.md", content=NOTE, **changed):
    """A planner's answer."""
    words = {
        "summary": "Wait for children before ending",
        "rationale": "The parent ended its turn while its child still ran, so the child's work was lost.",
        "expected_outcome": "No child is abandoned, and delegated files get written.",
        "recurrence": "In the one trial so far.",
        "edits": [{"action": action, "path": path, "content": content}],
    }
    return json.dumps(words | changed)
