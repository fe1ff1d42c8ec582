"""The tests must also pass in a shell's background job."""

import subprocess
import sys
from pathlib import Path

AS_A_TEST_PROCESS = """
import signal, subprocess
assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN
import tests.conftest
child = subprocess.Popen(["sleep", "60"])
child.send_signal(signal.SIGINT)
assert child.wait(20) == -signal.SIGINT
"""


def test_a_child_of_a_test_can_be_interrupted_there():
    command = ["sh", "-c", '"$0" -c "$1" & wait $!', sys.executable, AS_A_TEST_PROCESS]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
