import re


def seconds(text: str) -> int:
    match = re.fullmatch(r"(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?", text)
    if not text or not match:
        raise ValueError(text)
    return sum(int(amount or 0) * unit for amount, unit in zip(match.groups(), (3600, 60, 1), strict=True))
