def split(cents: int, weights: list[int]) -> list[int]:
    if not any(weights) or min(weights) < 0:
        raise ValueError("weights cannot be negative, and one must be positive")
    if cents < 0:
        return [-share for share in split(-cents, weights)]
    shares = [cents * weight // sum(weights) for weight in weights]
    by_loss = sorted(range(len(weights)), key=lambda index: -(cents * weights[index] % sum(weights)))
    for index in by_loss[: cents - sum(shares)]:
        shares[index] += 1
    return shares
