"""Ends the processes of a Ray instance, and deletes its folder, once its owner has gone.

Ray's helper processes can outlive a killed owner by minutes. Run as a script, so that it starts
quickly: `python janitor.py FOLDER HOME`, with a pipe from the owner as its input.
"""

import shutil
import signal
import sys
from contextlib import suppress

import psutil


def end_processes(home: str) -> int:
    """Kill those that were started with this private home folder. Returns how many there were."""
    count = 0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == home:
                process.kill()
                count += 1
    return count


if __name__ == "__main__":
    for interruption in (signal.SIGINT, signal.SIGTERM):
        signal.signal(interruption, signal.SIG_IGN)
    sys.stdin.read()  # The pipe closes however the owner ends.
    while end_processes(sys.argv[2]):  # One may have started another meanwhile.
        pass
    shutil.rmtree(sys.argv[1], ignore_errors=True)
