import random

import numpy as np
import pytest

import workbench as wb
from workbench.io.numbers import parse_floats
from workbench.io.words import Text


def test_every_spelling_gives_the_same_bits_as_python():
    rng = random.Random(0)
    words = ["-0", "-0.0", "5.", ".5", "-.5", "+1.5", "9007199254740993", "0.000000000000001", "1e5", "-inf"]
    for _ in range(40_000):
        digits = "".join(rng.choices("0123456789", k=rng.randint(1, 19)))
        cut = rng.randint(0, len(digits))
        words.append(rng.choice(["", "-"]) + digits[:cut] + rng.choice([".", ".", ""]) + digits[cut:])
    found = parse_floats(Text(" ".join(words).encode()).words())
    assert found.tobytes() == np.array([float(word) for word in words]).tobytes()


@pytest.mark.parametrize("word", ["-", ".", "-.", "--1", "1-", "1..2", "1.2.3", "1:2", "1.00000000000000x"])
def test_what_only_resembles_a_number_is_refused(word):
    with pytest.raises(wb.FileFormatError, match=r"line 2: .* is not a number"):
        parse_floats(Text(f"1.5\n{word} 2.5".encode()).words())
