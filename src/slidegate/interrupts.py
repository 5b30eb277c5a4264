"""Slurm and Kubernetes end a job with SIGTERM, which we take for Ctrl-C."""

import signal
from contextlib import suppress


def interrupt_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, _interrupt)


def _interrupt(*_: object) -> None:
    import psutil

    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not cut the tidying short.
    # A terminal signals a command's children too.
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.send_signal(signal.SIGINT)
    raise KeyboardInterrupt
