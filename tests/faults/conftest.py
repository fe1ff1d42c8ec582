from contextlib import ExitStack, contextmanager

import pytest

from tests.faults.rig.fleet import Fleet
from tests.faults.rig.redises import SETUPS


def pytest_addoption(parser):
    parser.addoption("--redis", choices=list(SETUPS), default="single", help="the set-up that the fault tests run on")
    parser.addoption("--slices", type=int, default=1, help="serve the fault tests' galleries in this many slices")
    parser.addoption("--seed", type=int, default=1, help="of the fault tests' traffic, and of the long run's faults")
    parser.addoption(
        "--long", type=int, default=0, metavar="FAULTS", help="run at least this many faults on three brokers"
    )
    parser.addoption("--only", default="", metavar="REGEX", help="the kinds of fault in the long run")
    parser.addoption("--old-kafka", metavar="VERSION", help="also test a real Kafka from before KRaft, such as 2.4.1")


@contextmanager
def _fleets(request, folders):
    with ExitStack() as stack:

        def new_fleet(setup=None, kafka=None, **options):
            bootstrap = kafka.bootstrap if kafka else request.getfixturevalue("server_settings").kafka
            options.setdefault("slices", request.config.getoption("--slices"))
            folder = folders.mktemp("fleet")
            redis = stack.enter_context(SETUPS[setup or request.config.getoption("--redis")](folder))
            return stack.enter_context(Fleet(bootstrap, redis, folder, request.config.getoption("--seed"), **options))

        yield new_fleet


@pytest.fixture
def new_fleet(request, tmp_path_factory):
    """Call it for a `Fleet` on a Redis of its own, not yet started. `kafka` is a server that the test may harm."""
    with _fleets(request, tmp_path_factory) as factory:
        yield factory


@pytest.fixture(scope="module")
def new_module_fleet(request, tmp_path_factory):
    with _fleets(request, tmp_path_factory) as factory:
        yield factory


@pytest.fixture(scope="module")
def fleet(new_module_fleet):
    """Two workers that a module's tests share. Each test leaves them healed."""
    return new_module_fleet().start()
