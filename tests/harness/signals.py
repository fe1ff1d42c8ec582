import os
import signal

import psutil

from tests.harness.waiting import wait_for


def freeze(pid):
    """Returns once every thread has stopped. On a busy machine they can go on answering for a while after SIGSTOP."""

    def has_stopped():
        try:
            threads = [psutil.Process(thread.id) for thread in psutil.Process(pid).threads()]
            return all(thread.status() == psutil.STATUS_STOPPED for thread in threads)
        except psutil.NoSuchProcess:  # a thread ended meanwhile
            return False

    os.kill(pid, signal.SIGSTOP)
    wait_for(has_stopped, every=0.005)


def let_children_be_interrupted():
    """A shell starts a background job with SIGINT and SIGQUIT ignored, and all its descendants inherit that.

    A handler is not inherited. So with one that does nothing, this process is as before, and its children are normal.
    """
    for number in (signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
