"""Ending tidily. Slurm and Kubernetes end a job with SIGTERM, which we take for Ctrl-C."""

import atexit
import gc
import os
import signal
import threading
import time
from contextlib import suppress

COMMAND_VARIABLE = "SLIDEGATE_COMMAND"
"""The id of the process that holds the study's lock."""


def interrupt_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, _interrupt)


def exit_quickly() -> None:
    """At exit, the collector would search the libraries' objects in vain: 0.4 s in each step."""
    atexit.register(gc.freeze)


def end_with_the_command() -> None:
    """After `kill -9`, a step would otherwise go on writing to a study that is no longer locked."""
    if COMMAND_VARIABLE in os.environ:
        threading.Thread(
            target=_watch, args=[int(os.environ[COMMAND_VARIABLE])], daemon=True
        ).start()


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
