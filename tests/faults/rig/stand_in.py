"""The child that a worker starts as its builder. It hands its pipes to a forked builder, and ends as that one does.

Usage: python stand_in.py NURSERY_SOCKET GALLERY
"""

import signal
import socket
import sys

with socket.socket(socket.AF_UNIX) as nursery:
    nursery.connect(sys.argv[1])
    socket.send_fds(nursery, [sys.argv[2].encode()], [0, 1, 2])
    if status := nursery.recv(1):
        sys.exit(status[0])
    signal.raise_signal(signal.SIGKILL)
