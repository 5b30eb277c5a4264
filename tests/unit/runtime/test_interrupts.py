import signal
import subprocess
import sys

from tests.support.studies import started

WAITING = """
import subprocess, sys, time
from slidegate.runtime.interrupts import interrupt_on_sigterm
interrupt_on_sigterm()
try:
    if len(sys.argv) > 1:
        subprocess.Popen([sys.executable, "-c", sys.argv[1]])
    else:
        print("ready", flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    print("tidied", flush=True)
"""


def test_sigterm_to_a_command_alone_interrupts_its_children_too():
    words = [sys.executable, "-c", WAITING, WAITING]
    with started(words, stdout=subprocess.PIPE, text=True) as command:
        assert command.stdout.readline() == "ready\n"
        command.send_signal(signal.SIGTERM)
        assert command.communicate(timeout=20)[0].count("tidied") == 2
