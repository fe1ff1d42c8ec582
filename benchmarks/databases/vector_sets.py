"""A Redis vector set, which is an HNSW graph of 8-bit vectors, through redis-py."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from redis import Redis

from benchmarks.databases.database import Database
from benchmarks.datasets import K
from faceleaf.local import RedisServer

PIPELINE = 100


class VectorSets(Database):
    max_ef = 4000

    def start(self):
        server = self.enter_context(RedisServer(self.folder))
        self.pids = {"server": server.pid}
        self._redis = self.enter_context(Redis.from_url(server.url, decode_responses=True, socket_timeout=None))
        version = self._redis.info("server")["redis_version"]
        if not any(module["name"] == "vectorset" for module in self._redis.module_list()):
            raise RuntimeError(f"this build of Redis {version} has no vector sets")
        return version

    def write(self, faces):
        """With CAS, each connection has a thread of the server search for its face's neighbours."""

        def add(first):
            pipeline = self._redis.pipeline(transaction=False)
            sets = pipeline.vset()
            for face in faces[first : first + PIPELINE]:
                attributes = {"person": face["person"], "camera": face["camera"]}
                sets.vadd("faces", face["vector"].tobytes(), face["id"], cas=True, attributes=attributes)
            pipeline.execute()

        pool = ThreadPoolExecutor(2 * os.cpu_count())
        self.callback(pool.shutdown, cancel_futures=True)
        list(pool.map(add, range(0, len(faces), PIPELINE)))
        assert self._redis.vset().vcard("faces") == len(faces)

    @contextmanager
    def searcher(self, ef):
        # Its distance is half the cosine distance.
        options = {"count": K, "ef": ef, "epsilon": self.data.max_distance / 2}
        options |= {"with_scores": True, "with_attribs": True}
        sets = self._redis.vset()

        def search(queries):
            if len(queries) == 1:
                return [list(sets.vsim("faces", queries[0].tobytes(), **options) or ())]
            pipeline = self._redis.pipeline(transaction=False)
            queued = pipeline.vset()
            for query in queries:
                queued.vsim("faces", query.tobytes(), **options)
            return [list(matches or ()) for matches in pipeline.execute()]

        yield search
