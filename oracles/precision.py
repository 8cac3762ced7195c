"""The precision at which mpmath defines things."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import mpmath

EXACT_BITS = 200
_MPMATH = RLock()  # its precision is global


@contextmanager
def precisely() -> Iterator[None]:
    with _MPMATH, mpmath.workprec(EXACT_BITS):
        yield
