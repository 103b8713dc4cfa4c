def code(serial: int) -> str:
    if not 0 <= serial < 10**8:
        raise ValueError(f"not a serial: {serial}")
    digits = f"{serial:08}"
    check = 11 - sum(int(digit) * int(weight) for digit, weight in zip(digits, "86423597", strict=True)) % 11
    return f"FT{digits}" + str({10: 0, 11: 5}.get(check, check))
