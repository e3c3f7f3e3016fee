"""Keeps Python's garbage collector from searching a large experiment again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# A judgement: high enough that neither start-up nor a thousand runs reach it.
OBJECTS_BEFORE_COLLECTING = 200_000


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Collect garbage less often within a block, and then restore the program's own setting.

    The runs of an experiment are many small objects that all stay in use until a command ends.
    Searching them for garbage finds none, and takes up to a sixth of the command's time.
    """
    usual, *older = gc.get_threshold()
    if not 0 < usual < OBJECTS_BEFORE_COLLECTING:
        # The program collects seldom or never, or another such block is open and will restore it.
        yield
        return
    gc.set_threshold(OBJECTS_BEFORE_COLLECTING, *older)
    try:
        yield
    finally:
        gc.set_threshold(usual, *older)
