"""Ending tidily. Slurm and Kubernetes end a job with SIGTERM, which we take for Ctrl-C."""

import os
import signal
import threading
import time
from contextlib import suppress


def interrupt_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, _interrupt)


def end_with(command: int) -> None:
    """After `kill -9` on the command, a step must not go on writing to its unlocked study."""
    threading.Thread(target=_watch, args=[command], daemon=True).start()


def _watch(command: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(command)
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


def _interrupt(*_: object) -> None:
    import psutil

    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not cut the tidying short.
    # A terminal signals a command's children too.
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.send_signal(signal.SIGINT)
    raise KeyboardInterrupt
