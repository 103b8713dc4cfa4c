def hits(policy: str, keys: list[str], capacity: int) -> int:
    if policy not in ("fifo", "lru", "lfu", "opt") or capacity < 1:
        raise ValueError("unknown policy, or no capacity")
    upcoming: dict[str, int] = {}
    next_use = [0] * len(keys)
    for now in reversed(range(len(keys))):
        next_use[now], upcoming[keys[now]] = upcoming.get(keys[now], len(keys)), now
    # The key with the lowest rank is evicted.
    ranks: dict[str, tuple[int, int]] = {}
    total = 0
    for now, key in enumerate(keys):
        if key in ranks:
            total += 1
        elif len(ranks) == capacity:
            del ranks[min(ranks, key=ranks.__getitem__)]
        uses, since = ranks.get(key, (0, now))
        ranks[key] = {"fifo": (0, since), "lru": (0, now), "lfu": (uses + 1, now), "opt": (0, -next_use[now])}[policy]
    return total
