"""What a connection makes of a Redis that has failed over behind one address, or is full."""

import subprocess
import sys
from contextlib import closing

import pytest

from faceleaf.errors import Unavailable
from faceleaf.local import RedisServer
from faceleaf.local.ports import HOST
from faceleaf.settings import Settings
from faceleaf.store import safety
from faceleaf.store.connect import RedisFull, connect, redis_errors
from tests.faults.rig.proxy import Proxy
from tests.faults.rig.redises import ask

WRITES = {
    "command": lambda redis: redis.set("key", "value"),
    "script": lambda redis: redis.eval("#!lua\nreturn redis.call('SET', KEYS[1], 'value')", 1, "key"),
    "pipeline": lambda redis: redis.pipeline(transaction=False).get("key").set("key", "value").execute(),
    "transaction": lambda redis: redis.pipeline().set("key", "value").execute(),
}


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "first") as server:
        yield server


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_one_refused_write_leads_every_connection_to_the_new_primary(server, tmp_path, write):
    with RedisServer(tmp_path / "heir") as heir, Proxy([server.port]) as address:
        redis = address.enter_context(closing(connect(Settings(redis=f"redis://{HOST}:{address.ports[server.port]}"))))
        pool = redis.connection_pool
        for connection in [pool.get_connection() for _ in range(3)]:
            pool.release(connection)
        ask(server, "REPLICAOF", HOST, heir.port)
        address.detours[server.port] = heir.port

        with pytest.raises(Unavailable, match="failing over"), redis_errors():
            write(redis)
        write(redis)
        assert ask(heir, "GET", "key") == "value"
        for connection in [pool.get_connection() for _ in range(3)]:
            connection.send_command("ROLE")
            assert connection.read_response()[0] == b"master"


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_every_way_of_writing_to_a_full_redis_names_the_cause_and_the_way_out(server, write):
    with closing(connect(Settings(redis=server.url))) as redis:
        assert not safety.why_full(*safety.fullest(redis))
        redis.config_set("maxmemory", 1)
        with pytest.raises(RedisFull, match="Redis is full: raise its `maxmemory`") as refusal, redis_errors():
            write(redis)
        assert safety.why_full(*safety.fullest(redis)) == str(refusal.value)


def test_a_redis_with_no_room_for_a_batch_counts_as_full(server):
    with closing(connect(Settings(redis=server.url))) as redis:
        redis.set("ballast", bytes(40 << 20))
        redis.connection_pool.disconnect()  # frees the buffer that the ballast came in
        redis.config_set("maxmemory", safety.fullest(redis)[0] + (512 << 10))
        with pytest.raises(RedisFull), redis_errors():
            redis.set("batch", bytes(1 << 20))
        assert safety.why_full(*safety.fullest(redis))
        redis.config_set("maxmemory", 200 << 20)
        assert not safety.why_full(*safety.fullest(redis))


@pytest.mark.skipif(sys.platform != "linux", reason="memory is capped only on Linux")
def test_a_reply_that_this_process_has_no_room_for_is_not_blamed_on_redis():
    program = """
import hiredis, redis
from faceleaf.store.connect import redis_errors
from faceleaf.worker.rebuild import memory

reader, reply = hiredis.Reader(protocolError=redis.InvalidResponse), b"+" * 2**26
memory.cap(2**24)
with redis_errors():
    reader.feed(reply)
    reader.gets()
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert ended.stderr.splitlines()[-1] == "MemoryError"
