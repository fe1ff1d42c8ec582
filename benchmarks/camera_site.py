"""Live RTSP cameras from one file: the delay of alerts, memory and CPU, a camera that is cut, and a Kafka restart.

python -m benchmarks.camera_site [--cameras N] [--height PIXELS] [--rounds N] [--write]

Each round brings a watched person to every camera. The first third are undisturbed, and give the figures. Then one
camera is cut and comes back, and then Kafka restarts. It fails unless every visit has raised its alert.
"""

import argparse
import json
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from benchmarks import door_videos
from benchmarks.cameras import SFACE, WATCHED, photos_of, site
from benchmarks.report import add_write_option, machine, publish, table
from benchmarks.stage import cpu_seconds, memory
from faceleaf.local import Child
from faceleaf.store import cameras as health
from tests.harness import wait_for
from tests.harness.worker import FACELEAF
from tests.vision.rtsp import RtspServer
from tests.vision.scenes import photo

ROUND_SECONDS = 7
SURE_SIMILARITY = 0.6


def recognisable(gallery):
    """Those whom the model knows by their visit's photo, so that a missing alert is the service's fault."""
    best = ((person, json.loads(gallery.run("search", photo(person), "--json").stdout)) for person in WATCHED)
    return [
        person
        for person, faces in best
        if any(match["similarity"] >= SURE_SIMILARITY for face in faces for match in face["matches"][:1])
    ]


class Site(ExitStack):
    def __init__(self, folder, gallery, count, height):
        super().__init__()
        self._folder, self._gallery, self._store = folder, gallery, gallery.store()
        self._rtsp = self.enter_context(RtspServer(folder))
        self._empty = door_videos.clip(height)
        self.names = [f"door-{number}" for number in range(count)]
        self.publishers = {}
        self._all_publishers = []
        for name in self.names:
            self.connect(name)

    def connect(self, name):
        self.publishers[name] = publisher = self._rtsp.publish(name, self._empty)
        self._all_publishers.append((name, publisher))

    def watch(self, names):
        (file := self._folder / "cameras.toml").write_text(
            "".join(f'[cameras.{name}]\nsource = "{self._rtsp.url(name)}"\n' for name in names)
        )
        service = self.enter_context(Child([*FACELEAF, "cameras", "run", file], env=os.environ | self._gallery.env))
        self.await_state(names, "up")
        return service

    def await_state(self, names, state):
        wait_for(lambda: {each.camera for each in health.health(self._store) if each.state == state} >= set(names))

    def play_round(self, clips, names):
        """The visits start at different moments, as they would."""
        for name in names:
            self.publishers[name].videos.insert(0, clips[name])
            time.sleep(ROUND_SECONDS / len(names))

    def visits(self):
        """When each began, by camera and clip."""
        starts = ((name, *start) for name, publisher in self._all_publishers for start in publisher.starts)
        return {(name, video): at for name, video, at in starts if video != self._empty}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument("--rounds", type=int, default=12, help="a multiple of 3")
    add_write_option(parser)
    options = parser.parse_args()
    with site() as (folder, servers, new_gallery):
        gallery = new_gallery().create(**SFACE)
        gallery.serve()
        gallery.run("enroll", photos_of(WATCHED, folder / "watched"), "--tag", "watchlist=banned")
        *people, first = recognisable(gallery)[: options.rounds + 1]
        clips = {str(person): door_videos.clip(options.height, person) for person in (*people, first)}

        def alerted():
            alerts = gallery.messages(gallery.topics.alerts)
            return {
                (each["sighting"]["camera"], clips.get(each["match"]["person"])): each["at"] / 1000 for each in alerts
            }

        with Site(folder, gallery, options.cameras, options.height) as doors:
            names, third = doors.names, len(people) // 3
            rounds = [
                {name: clips[str(people[(number + place) % len(people)])] for place, name in enumerate(names)}
                for number in range(len(people))
            ]

            # 1. One camera alone, for its memory.
            alone = doors.watch(names[:1])
            doors.play_round({names[0]: clips[str(first)]}, names[:1])
            memory_alone = memory(alone)
            alone.stop()
            doors.await_state(names[:1], "stopped")

            # 2. All of them, undisturbed.
            service = doors.watch(names)
            began, used = time.time(), cpu_seconds(service)
            for each in rounds[:third]:
                doors.play_round(each, names)
            cores = (cpu_seconds(service) - used) / (time.time() - began)
            further = (memory(service) - memory_alone) / (len(names) - 1)
            time.sleep(4)  # for the last visit to end
            undisturbed = {visit: at for visit, at in doors.visits().items() if at > began}

            # 3. One is cut for a round, and comes back.
            doors.publishers[names[0]].stop()
            doors.play_round(rounds[third], names[1:])
            doors.await_state(names[:1], "down")
            doors.connect(names[0])
            doors.await_state(names[:1], "up")
            for each in rounds[third + 1 : 2 * third]:
                doors.play_round(each, names)

            # 4. Kafka restarts, while the visits go on.
            with ThreadPoolExecutor(1) as thread:
                restart = thread.submit(
                    lambda: (servers.kafka.stop(), time.sleep(ROUND_SECONDS), servers.kafka.start())
                )
                for each in rounds[2 * third :]:
                    doors.play_round(each, names)
            restart.result()
            time.sleep(4)
            visits = doors.visits()
            with suppress(AssertionError):
                wait_for(lambda: alerted().keys() >= visits.keys(), seconds=45, every=1)
            doors.await_state(names, "up")
        raised = alerted()

    delays = sorted(raised[visit] - at for visit, at in undisturbed.items() if visit in raised)
    rows = [
        ["From a face appearing to its alert, median", f"{statistics.median(delays):.2f} s"],
        [f"The longest of those {len(delays)}", f"{delays[-1]:.2f} s"],
        ["Cores for each camera", f"{cores / len(names):.3f}"],
        [
            "Memory for one camera, and for each further one",
            f"{memory_alone / 2**20:.0f} and {further / 2**20:.0f} MiB",
        ],
        ["Visits alerted, through a cut camera and a Kafka restart", f"{len(visits.keys() & raised)} of {len(visits)}"],
    ]
    text = table([f"{len(names)} live {options.height}p cameras", "Measured"], rows)
    publish(f"{text}\n\n{machine()}.", "camera-site", options.write)
    if missed := visits.keys() - raised:
        raise SystemExit(f"no alert for {sorted((name, video.stem) for name, video in missed)}")


if __name__ == "__main__":
    main()
