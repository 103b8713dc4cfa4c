class Unmeasured(Exception):
    """The work was not done as stated, so it has no figure."""


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise Unmeasured(f"{what}: expected {expected!r}, found {found!r}.")
