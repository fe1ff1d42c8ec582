import pytest


@pytest.fixture
def redis(new_gallery):
    return new_gallery().redis
