import math
import re
from fractions import Fraction

UNITS = {"kg": 1000, "g": 1, "lb": Fraction("453.59237"), "oz": Fraction("453.59237") / 16}
PART = r"\s*(\d+(?:\.\d+)?)\s*(kg|g|lb|oz)\s*"


def grams(text: str) -> int:
    if not re.fullmatch(f"(?:{PART})+", text.lower()):
        raise ValueError(f"not a weight: {text!r}")
    return math.ceil(sum(Fraction(number) * UNITS[unit] for number, unit in re.findall(PART, text.lower())))
