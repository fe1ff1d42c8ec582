"""One gallery, worker and gateway for the whole folder."""

from types import SimpleNamespace

import pytest

from faceleaf.gateway.keys import SCOPES
from tests.gateway.api.calls import DIM
from tests.gateway.harness import GatewayProcess, add_key
from tests.harness import galleries


@pytest.fixture(scope="package")
def gallery(server_settings, tmp_path_factory):
    with galleries(server_settings, tmp_path_factory.mktemp("gallery")) as new_gallery:
        gallery = new_gallery().create(DIM, partitions=2, max_distance=0.5, thumbnails=True, alert_cooldown=0)
        gallery.serve(wait=False)
        yield gallery


@pytest.fixture(scope="package")
def key(gallery):
    return SimpleNamespace(**{scope: add_key(gallery, scope) for scope in SCOPES})


@pytest.fixture(scope="package")
def api(gallery, key, models_folder):
    with GatewayProcess(gallery, "--models", models_folder) as gateway:
        gallery.workers[0].wait_ready()
        yield gateway
    assert gateway.returncode == 0 and not gateway.logged("failed"), gateway.log.read_text()


@pytest.fixture(scope="package")
def other(gallery, api):
    """A second gateway beside the first."""
    with GatewayProcess(gallery, "--behind-proxy", "--address-header", "X-Forwarded-For") as gateway:
        yield gateway
