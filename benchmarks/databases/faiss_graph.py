"""For reference: a Faiss HNSW index in the caller's own process, with no server, storage or fields."""

import os
from contextlib import nullcontext

import faiss
import numpy as np

from benchmarks.databases.database import Database
from benchmarks.datasets import K

LINKS = 32


class FaissGraph(Database):
    max_ef = 4000

    def start(self):
        self._index = faiss.IndexHNSWFlat(self.data.vectors.shape[1], LINKS, faiss.METRIC_INNER_PRODUCT)
        return faiss.__version__

    def write(self, faces):
        faiss.omp_set_num_threads(os.cpu_count())
        self._ids = [face["id"] for face in faces]
        self._index.add(np.stack([face["vector"] for face in faces]))

    def searcher(self, ef):
        faiss.omp_set_num_threads(1)  # for this thread, since the callers already fill the cores
        options, least = faiss.SearchParametersHNSW(efSearch=ef), 1 - self.data.max_distance

        def search(queries):
            similarities, rows = self._index.search(np.asarray(queries), K, params=options)
            return [
                [self._ids[row] for row in its[near >= least]] for near, its in zip(similarities, rows, strict=True)
            ]

        return nullcontext(search)

    def memory(self):
        return {"index": faiss.serialize_index(self._index).nbytes}
