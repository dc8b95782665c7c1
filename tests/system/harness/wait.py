"""Waiting on conditions."""

import os
import time
from typing import Callable, TypeVar

T = TypeVar("T")

# How many times longer to wait on a slow machine, such as an emulated one.
TIME_SCALE = float(os.environ.get("SPLICED_TIME_SCALE", 1))

# The longest wait, in seconds. Only a failing test waits this long, so it can be generous.
MAX_WAIT = 20.0 * TIME_SCALE


def wait_until(condition: Callable[[], T], what: str | Callable[[], str],
               timeout: float = MAX_WAIT) -> T:
    """Return the first true value of condition(), or fail naming what never happened."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return value


def wait_steady(measure: Callable[[], T], what: str, period: float = 0.2) -> T:
    """Return the value of measure() once it has not changed for a period."""
    last, since = measure(), time.monotonic()

    def steady() -> bool:
        nonlocal last, since
        if (value := measure()) != last:
            last, since = value, time.monotonic()
        return time.monotonic() - since >= period

    wait_until(steady, f"{what} to settle")
    return last
