"""The real builder in a container that turns out to have almost no memory free, under its own real limit.

Usage: python cramped_builder.py BYTES
"""

import os
import sys

from faceleaf.worker.rebuild import builder_process, memory

os.nice = lambda _: 0  # or it would wait for every other test on a busy machine
memory.room = lambda: 2**30
memory.cap = lambda _, cap=memory.cap: cap(int(sys.argv[1]))
sys.exit(builder_process.main())
