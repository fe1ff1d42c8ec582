import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from faceleaf.local import Child
from tests.local.processes import alive, eventually

# Ignores SIGTERM, and prints the id of a grandchild.
STUBBORN = ["sh", "-c", "trap '' TERM; sleep 300 & echo $!; wait"]


def test_a_child_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as pool:
        child = pool.submit(Child, ["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE).result()
    with child:
        assert child.communicate(b"still here")[0] == b"still here"


def test_descendants_die_with_a_killed_parent_even_if_its_fork_lives_on():
    script = f"""
import os, sys
from faceleaf.local import Child
child = Child({STUBBORN!r}, stdout=-1, text=True)
grandchild = child.stdout.readline()
if os.fork() == 0:
    print(child.pid, grandchild, flush=True)
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        family = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        assert [alive(member) for member in family] == [True, True]
        parent.kill()
        eventually(lambda: not any(map(alive, family)))


def test_stop_kills_a_group_that_ignores_sigterm():
    with Child(STUBBORN, stdout=subprocess.PIPE) as child:
        grandchild = psutil.Process(int(child.stdout.readline()))
        child.stop(timeout=0.1)
        assert child.returncode == -signal.SIGKILL
        eventually(lambda: not alive(grandchild))


def test_a_paused_child_still_gets_to_stop_cleanly():
    script = "trap 'exit 7' TERM; echo; while :; do sleep 0.05; done"
    with Child(["sh", "-c", script], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
    assert child.returncode == 7


def test_a_missing_program_leaves_no_guard(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(FileNotFoundError):
        Child([tmp_path / "missing"])
    assert set(psutil.Process().children()) <= before
