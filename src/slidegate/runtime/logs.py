"""Sends a process's output to a study's log."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def output_to(log: Path, heading: str) -> Iterator[None]:
    """By file descriptor, which also catches C libraries and child processes."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("a", encoding="utf-8") as file:
        print(f"\n--- {time.strftime('%Y-%m-%d %H:%M:%S')} {heading}", file=file, flush=True)
        for descriptor in saved:
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)
