"""Milvus Lite with an HNSW index, through pymilvus. It runs as a server, so that its memory is its own."""

import socket
import sys
from contextlib import closing, contextmanager
from importlib.metadata import version

from benchmarks.databases.database import HOST, Database
from benchmarks.datasets import K
from faceleaf.local import Child, free_port
from tests.harness import wait_for

INSERT_ROWS = 5000
BUILD = {"M": 16, "efConstruction": 64}  # the default 200 builds more slowly, and the graph is not what bounds a search


class MilvusLite(Database):
    modules = ("pymilvus", "milvus_lite")
    max_ef = 4000

    def start(self):
        from pymilvus import DataType, MilvusClient

        port = free_port()
        flags = ["--data-dir", self.folder, "--host", HOST, "--port", str(port)]
        server = self.enter_context(Child([sys.executable, "-m", "milvus_lite", "server", *flags]))
        self.pids = {"server": server.pid}

        def is_listening():
            assert server.poll() is None, "Milvus Lite has exited"
            with socket.socket() as probe:
                return probe.connect_ex((HOST, port)) == 0

        wait_for(is_listening)
        self._client = self.enter_context(closing(MilvusClient(f"http://{HOST}:{port}")))
        schema = self._client.create_schema()
        for name in ("id", "person", "camera"):
            schema.add_field(name, DataType.VARCHAR, max_length=64, is_primary=name == "id")
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=self.data.vectors.shape[1])
        self._client.create_collection("faces", schema=schema)
        return version("milvus-lite")

    def write(self, faces):
        for first in range(0, len(faces), INSERT_ROWS):
            self._client.insert("faces", faces[first : first + INSERT_ROWS])

    def build_index(self):
        index = self._client.prepare_index_params()
        index.add_index("vector", index_type="HNSW", metric_type="COSINE", params=BUILD)
        self._client.flush("faces")
        self._client.create_index("faces", index)
        self._client.load_collection("faces")

    @contextmanager
    def searcher(self, ef):
        """The caller applies the threshold, since `radius` would have the server fetch five times as many rows."""
        options = {"limit": K, "output_fields": ["person", "camera"], "search_params": {"params": {"ef": ef}}}
        least_similarity = 1 - self.data.max_distance

        def search(queries):
            found = self._client.search("faces", list(queries), **options)
            return [[hit["id"] for hit in hits if hit["distance"] >= least_similarity] for hits in found]

        yield search
