"""A process of our own for work that can crash one: decoders are C code that reads any file.

`multiprocessing` would run a user's script again in its child, unless the script guards against it.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

from slidegate.errors import SlidegateError
from slidegate.runtime.garbage import collect_garbage_seldom
from slidegate.runtime.privacy import SWITCHES

P = ParamSpec("P")
R = TypeVar("R")

_PACKAGE_ROOT = str(Path(__file__).parents[2])
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    f"from {__name__} import serve; serve(int(sys.argv[2]), sys.argv[3:])"
)


class Crashed(SlidegateError):
    """The process died during a call."""


class Worker:
    """Starts at once, and imports the `preload` modules while its owner does other things."""

    def __init__(self, *preload: str) -> None:
        ours, theirs = socket.socketpair()
        # A model's folder carries this package too, and both ends must run the same copy.
        path = json.dumps([_PACKAGE_ROOT, *map(str, sys.path)])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, path, str(theirs.fileno()), *preload],
                env=os.environ | SWITCHES,
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the owner.
            )
        self._connection = Connection(ours.detach())
        self.close = weakref.finalize(self, _end, self._process)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """The function goes by its name, so it must be a module's own."""
        try:
            self._connection.send((function, args, kwargs))
            result = self._connection.recv()
        except (EOFError, ConnectionError):
            code = self._process.wait()
            cause = f"signal {-code}" if code < 0 else f"exit code {code}"
            raise Crashed(f"The model's process was ended by {cause}.") from None
        except BaseException:
            self.close()  # Or its late answer would be taken for that of the next call.
            raise
        if isinstance(result, Exception):
            raise result
        return cast(R, result)


def serve(descriptor: int, preload: list[str]) -> None:
    threading.Thread(target=_end_with_owner, daemon=True).start()
    collect_garbage_seldom()
    for module in preload:
        __import__(module)
    connection = Connection(descriptor)
    while True:
        try:
            function, args, kwargs = connection.recv()
        except EOFError:
            return
        try:
            result = function(*args, **kwargs)
        except (SlidegateError, OSError) as error:
            result = error
        except Exception as error:  # noqa: BLE001  A fault of ours, for which no slide is blamed.
            traceback.print_exc()
            result = SlidegateError(f"The model's process failed: {error!r}")
        connection.send(result)


def _end_with_owner() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.communicate()
