cat > hands.py <<'END'
def inches(height):
    hands, _, rest = height.partition(".")
    return 4 * int(hands) + int(rest or 0)
END
