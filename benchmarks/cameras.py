"""`camera` and `enroll` against those of version 0.2.0, on simulated videos: CPU time, and people alerted.

python -m benchmarks.cameras [--seconds N] [--people N] [--only cpu|alerts|enroll] [--servers KAFKA,REDIS_URL] [--write]

Each CPU time is that of a whole process, less that of the same command on next to no input.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from benchmarks import door_videos
from benchmarks.report import add_write_option, machine, publish, ratio, table
from faceleaf.local import LocalServers
from faceleaf.settings import Settings
from tests.admin.migration.released import Released
from tests.harness import galleries, wait_for
from tests.vision.conftest import linked_models
from tests.vision.scenes import photo

WATCHED = range(20)  # the other twenty are strangers
SFACE = {"dim": 128, "model": "sface", "max_distance": 0.5}


@contextmanager
def site(running=None):
    """A scratch folder, the servers unless they are `running` already, and a function that makes galleries."""
    with TemporaryDirectory(prefix="faceleaf-bench-") as name, ExitStack() as held:
        folder = Path(name)
        os.environ["FACELEAF_MODELS"] = str(linked_models(folder / "models"))
        servers = None if running else held.enter_context(LocalServers(folder))
        settings = (
            servers.settings()
            if servers
            else Settings(**dict(zip(("kafka", "redis"), running.split(","), strict=True)))
        )
        yield folder, servers, held.enter_context(galleries(settings, folder))


def photos_of(people, folder, numbers=range(1, 5)):
    for person in people:
        (folder / str(person)).mkdir(parents=True)
        for number in numbers:
            shutil.copy(photo(person, number), folder / str(person))
    return folder


def cpu_of(gallery, env, *arguments):
    """With one thread in each library's pool, since idle threads that spin would count against the older version."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    env = os.environ | gallery.env | env | {"OPENCV_FOR_THREADS_NUM": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", "faceleaf", *map(str, arguments)], env=env, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def decoding(video):
    started = time.process_time()
    with av.open(str(video)) as file:
        file.streams.video[0].codec_context.thread_count = 1
        for _ in file.decode(video=0):
            pass
    return time.process_time() - started


def cpu_table(gallery, versions, seconds):
    idle = {name: min(cpu_of(gallery, env, "camera", photo(0)) for _ in range(2)) for name, env in versions.items()}
    rows = []
    for height in (720, 1080):
        for scene, make in (
            ("Empty four fifths of the time", door_videos.quiet_door),
            ("Two faces always in view", door_videos.busy_door),
        ):
            video = make(height, seconds)
            old, new = (
                (cpu_of(gallery, env, "camera", video) - idle[name]) / seconds for name, env in versions.items()
            )
            alone = decoding(video) / seconds
            rows.append([scene, f"{height}p", old, new, f"{new / old:.0%}", ratio(new / alone), round(1 / new)])
    headers = ["Door", "Video", "Cores, 0.2.0", "Cores", "Share of 0.2.0", "Against decoding alone", "Cameras a core"]
    return table(headers, rows)


def alerts_table(gallery, versions, count):
    """An alert is right if it names the visitor of its moment."""
    people, start, rows = [*range(count // 2), *range(20, 20 + count // 2)], 1_700_000_000, []
    for condition in door_videos.CONDITIONS:
        video, row = door_videos.parade(condition, people), [condition]
        for name, env in versions.items():
            camera = f"{condition} {name}"
            cpu_of(gallery, env, "camera", video, "--camera", camera, "--start", "2023-11-14T22:13:20Z")
            sent = sum("id" in each for each in gallery.messages(gallery.topics.sightings))
            wait_for(lambda sent=sent: gallery.workers[0].metric("faceleaf_sightings_total") == sent)
            time.sleep(0.5)  # for the last alerts to reach Kafka
            named = {
                (people[int((each["sighting"]["seen_at"] / 1000 - start + 0.1) / 2.2)], int(each["match"]["person"]))
                for each in gallery.messages(gallery.topics.alerts)
                if each["sighting"]["camera"] == camera
            }
            is_right = Counter(visitor == person for visitor, person in named)
            row += [is_right[True], is_right[False]]
        rows.append(row)
    return table([f"Faces; {count // 2} watched visit", "Alerted, 0.2.0", "False, 0.2.0", "Alerted", "False"], rows)


def enroll_table(new_gallery, versions, folder, count):
    few, many = photos_of([39], folder / "few", [0]), photos_of(range(count), folder / "many", range(5))
    rates = []
    for env in versions.values():
        with new_gallery().create(**SFACE) as gallery:
            gallery.serve()
            idle = min(cpu_of(gallery, env, "enroll", few) for _ in range(2))
            rates.append((5 * count - 1) / (cpu_of(gallery, env, "enroll", many) - idle))
    return table(["`enroll`", "0.2.0", "Now", "Gain"], [["Photos a CPU second", *rates, ratio(rates[1] / rates[0])]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20, help="of each video for CPU time; a multiple of 10")
    parser.add_argument("--people", type=int, default=40, help="who visit, half of them watched; at most 40")
    parser.add_argument("--only", choices=["cpu", "alerts", "enroll"])
    parser.add_argument("--servers", metavar="KAFKA,REDIS_URL", help="use a running `faceleaf local`")
    add_write_option(parser)
    options = parser.parse_args()
    with site(options.servers) as (folder, _, new_gallery):
        versions = {"0.2.0": Released(folder / "released", 2).env, "now": {}}
        gallery = new_gallery().create(**SFACE, alert_cooldown=0)
        gallery.serve()
        gallery.run("enroll", photos_of(WATCHED, folder / "watched"), "--tag", "watchlist=banned")
        parts = {
            "cpu": lambda: f"{cpu_table(gallery, versions, options.seconds)}\n\n{machine()}.",
            "alerts": lambda: alerts_table(gallery, versions, options.people),
            "enroll": lambda: enroll_table(new_gallery, versions, folder, options.people),
        }
        for name in [options.only] if options.only else parts:
            publish(parts[name](), f"cameras-{name}", options.write)


if __name__ == "__main__":
    main()
