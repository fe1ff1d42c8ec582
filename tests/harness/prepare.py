"""Does once, side by side, what every test process on a new machine would otherwise wait for or repeat.

python -m tests.harness.prepare
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory

from faceleaf.index import train_index, warm_up
from faceleaf.local import KafkaServer, RedisServer, program
from tests.harness import random_faces


def fetch(kind):
    with TemporaryDirectory() as folder:
        kind(folder).start().kill()


def compile_modules():
    """Collecting imports nearly all of them. The real run reports any error."""
    subprocess.run([sys.executable, "-m", "pytest", "--collect-only"], capture_output=True)


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        fetches = pool.map(fetch, [KafkaServer, RedisServer])
        programs = pool.map(program, ["mediamtx", "mosquitto", "nginx"])
        pool.submit(compile_modules)
        warm_up()
        train_index(random_faces(3000, 32), "cosine")
        list(fetches), list(programs)
