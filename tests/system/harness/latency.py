"""Finds messages that the relay delays."""

import time

import pytest

from .streams import payload, transfer
from .wait import TIME_SCALE

# Just under the shortest delayed acknowledgement. An emulated machine is too slow to show that, but
# it does show the 200 ms for which TCP holds corked bytes.
STALL = 0.035 if TIME_SCALE == 1 else 0.18


def timed(function, *args):
    start = time.monotonic()
    function(*args)
    return time.monotonic() - start


def assert_no_stall(link, size):
    """A busy machine delays only some rounds, but a stall recurs.

    So look for several quick rounds in a row.
    """
    delays = []
    for _ in range(60):
        # Two messages in a row, as the second is the one that Nagle's algorithm would hold.
        delays.append(max(timed(transfer, sender, receiver, payload(size))
                          for sender, receiver in [link, link, link[::-1], link[::-1]]))
        if len(delays) >= 3 and max(delays[-3:]) < STALL:
            return
    pytest.fail(f"messages of {size} bytes stall: {sorted(round(d, 3) for d in delays)}")
