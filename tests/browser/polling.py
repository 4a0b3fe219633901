"""Browser tests never sleep for a fixed time: they poll against a deadline."""

import time

# Generous, because a first call compiles kernels and WebGL runs in software, perhaps on a busy machine.
DEADLINE_S = 240


def poll(probe, what):
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + DEADLINE_S
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {DEADLINE_S} s for {what}.")
        time.sleep(0.05)
    return value
