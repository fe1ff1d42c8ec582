"""PostgreSQL with pgvector's HNSW index, through psycopg."""

import os
import secrets
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

from benchmarks.databases.database import HOST, Database
from benchmarks.datasets import K
from faceleaf.local import Child, free_port
from tests.harness import wait_for

SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "shared_buffers": "4GB",  # holds the table and the index; only pages in use count as memory
    "maintenance_work_mem": "2GB",  # holds the graph while it is built
    "max_parallel_maintenance_workers": os.cpu_count() - 1,
    "max_wal_size": "8GB",
    "jit": "off",
}
# `<#>` is the negative inner product, pgvector's fastest measure for unit vectors. The threshold stands outside, so
# that the index scan ends after K rows.
SEARCH = f"""
    WITH nearest AS MATERIALIZED (
        SELECT id, person, camera, vector <#> %b AS negated FROM faces ORDER BY negated LIMIT {K}
    ) SELECT id, person, camera, 1 + negated FROM nearest WHERE 1 + negated <= %s ORDER BY negated
"""


class Pgvector(Database):
    programs = ("initdb", "postgres")
    modules = ("psycopg", "pgvector")
    max_ef = 1000  # the most that pgvector allows

    def start(self):
        import psycopg

        self._port, self._password = free_port(), secrets.token_hex()
        options = {"cwd": self.folder, "user": "nobody" if os.geteuid() == 0 else None}  # it refuses to run as root
        if options["user"]:
            shutil.chown(self.folder, options["user"])
        (self.folder / "password").write_text(self._password)
        access = ["--username=bench", "--auth=scram-sha-256", "--pwfile=password"]
        subprocess.run(["initdb", "--no-locale", "-E", "UTF8", *access, "data"], **options, check=True)
        flags = [f"--{name}={value}" for name, value in (SETTINGS | {"port": self._port}).items()]
        server = self.enter_context(Child(["postgres", "-D", "data", *flags], **options))
        self.callback(server.send_signal, signal.SIGQUIT)  # on SIGTERM it would finish a build first
        self.pids = {"server": server.pid}

        def connected():
            assert server.poll() is None, "PostgreSQL has exited"
            with suppress(psycopg.OperationalError):
                return self._connect()

        self._connection = self.enter_context(wait_for(connected))
        run = self._connection.execute
        run("CREATE EXTENSION vector; CREATE EXTENSION pg_prewarm")
        vector = f"vector({self.data.vectors.shape[1]}) STORAGE PLAIN"  # in the row, not in a TOAST table
        run(f"CREATE TABLE faces (id text PRIMARY KEY, vector {vector}, person text, camera text)")
        [version] = run("SELECT extversion FROM pg_extension WHERE extname = 'vector'").fetchone()
        return f"{version} on PostgreSQL {self._connection.info.parameter_status('server_version')}"

    def write(self, faces):
        from pgvector.psycopg import register_vector

        register_vector(self._connection)
        with self._connection.cursor().copy("COPY faces FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["text", "vector", "text", "text"])
            for face in faces:
                copy.write_row([face["id"], face["vector"], face["person"], face["camera"]])

    def build_index(self):
        self._connection.execute("VACUUM ANALYZE faces")
        self._connection.execute("CREATE INDEX graph ON faces USING hnsw (vector vector_ip_ops)")
        self._connection.execute("SELECT pg_prewarm('faces'), pg_prewarm('graph')")

    @contextmanager
    def searcher(self, ef):
        from pgvector.psycopg import register_vector

        with self._connect() as connection:
            register_vector(connection)
            connection.execute(f"SET hnsw.ef_search = {ef}")
            connection.execute("SET enable_seqscan = off")  # at a high ef the planner may pass the index over
            cursor = connection.cursor(binary=True)

            def search(queries):
                asked = [(query, self.data.max_distance) for query in queries]
                if len(asked) > 1:
                    cursor.executemany(SEARCH, asked, returning=True)  # as one pipeline
                else:
                    cursor.execute(SEARCH, asked[0], prepare=True)
                return [[row[0] for row in result] for result in cursor.results()]

            yield search

    def _connect(self):
        import psycopg

        return psycopg.connect(
            host=HOST, port=self._port, user="bench", password=self._password, dbname="postgres", autocommit=True
        )
