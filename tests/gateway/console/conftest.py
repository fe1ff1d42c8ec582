"""One browser, gallery, worker and gateway for the whole folder."""

import pytest

from tests.gateway.console.browser import Desk, chromium
from tests.gateway.harness import GatewayProcess, add_key
from tests.harness import galleries


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def gallery(browser, server_settings, tmp_path_factory):
    with galleries(server_settings, tmp_path_factory.mktemp("gallery")) as new_gallery:
        gallery = new_gallery().create(128, partitions=1, model="sface", max_distance=0.5, thumbnails=True)
        gallery.serve(wait=False)
        yield gallery


@pytest.fixture(scope="package")
def gateway(gallery, models_folder):
    with GatewayProcess(gallery, "--models", models_folder) as gateway:
        gallery.workers[0].wait_ready()
        yield gateway


@pytest.fixture(scope="package")
def client(gallery):
    return gallery.client(model="sface")


@pytest.fixture(scope="package")
def manager(gallery):
    return add_key(gallery, "manage", galleries=f"{gallery.name}*")


@pytest.fixture(scope="package")
def shared_desk(browser, gateway, gallery, manager):
    return Desk(browser, gateway.url, gallery.name).sign_in(manager)


@pytest.fixture
def desk(shared_desk):
    """Signed in with a key that may do everything."""
    shared_desk.faults.clear()
    yield shared_desk
    assert shared_desk.faults == []


@pytest.fixture
def new_desk(browser, gateway, gallery):
    """Not signed in."""
    desk = Desk(browser, gateway.url, gallery.name)
    yield desk
    desk.context.close()
    assert desk.faults == []
