"""Splitting a bill between the members of a riding club."""


def split(pence, weights):
    """Shares of a bill in whole pence, by largest remainder."""
    total = sum(weights)
    if total <= 0 or min(weights) < 0:
        raise ValueError("the weights must not be negative, and one must be positive")
    parts = [divmod(abs(pence) * weight, total) for weight in weights]
    left_over = abs(pence) - sum(whole for whole, _ in parts)
    lucky = sorted(range(len(parts)), key=lambda index: -parts[index][1])[:left_over]
    sign = -1 if pence < 0 else 1
    return [sign * (whole + (index in lucky)) for index, (whole, _) in enumerate(parts)]
