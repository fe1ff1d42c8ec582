"""Real Kafka and Redis for the tests that ask for them, started once a test process."""

import os

import pytest
from threadpoolctl import threadpool_limits

from faceleaf.local import LocalServers
from faceleaf.settings import Settings
from tests.harness import KAFKA_CLIENTS, Gallery, galleries
from tests.harness.scheduling import Scheduling, longest_first
from tests.harness.signals import let_children_be_interrupted

let_children_be_interrupted()

# A developer's own variables must never lead a test to a real gallery.
for _name in [name for name in os.environ if name.startswith("FACELEAF_")]:
    del os.environ[_name]

# With more test processes than cores, the threads of BLAS, OpenMP and OpenCV would spin waiting for each other.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
threadpool_limits(1)  # NumPy is loaded already


def pytest_addoption(parser):
    parser.addoption("--servers", metavar="KAFKA,REDIS_URL", help="use a running `faceleaf local`, to start sooner")
    parser.addoption("--kafka-client", choices=KAFKA_CLIENTS, help="the back end of every test that names none")


def pytest_configure(config):
    if client := config.getoption("--kafka-client"):
        os.environ["FACELEAF_KAFKA_CLIENT"] = client


def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items[:] = longest_first(items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """When no reply comes, the cause is usually in the worker's log."""
    report = yield
    for gallery in item.funcargs.values() if report.failed and call.when == "call" else ():
        for worker in gallery.workers if isinstance(gallery, Gallery) else ():
            report.sections.append((f"{worker.log.name}, exit status {worker.poll()}", worker.output()[-2000:]))
    return report


@pytest.fixture(scope="session")
def server_settings(request, tmp_path_factory):
    """Servers that many tests share. A test that harms a server starts its own."""
    if running := request.config.getoption("--servers"):
        kafka, redis = running.split(",")
        yield Settings(kafka=kafka, redis=redis, kafka_session_timeout=4)
        return
    with LocalServers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers.settings().model_copy(update={"kafka_session_timeout": 4})
        servers.kafka.kill()  # a clean stop would flush every partition of every gallery


@pytest.fixture
def new_gallery(server_settings, tmp_path):
    """Call it for a `Gallery` with a fresh name, not yet created. Arguments replace fields of its `Settings`."""
    with galleries(server_settings, tmp_path) as factory:
        yield factory


@pytest.fixture(scope="module")
def new_module_gallery(server_settings, tmp_path_factory):
    """The same for a whole module's tests, since a worker takes seconds to start."""
    with galleries(server_settings, tmp_path_factory.mktemp("gallery")) as factory:
        yield factory
