import pytest


@pytest.fixture
def saved(tmp_path):
    """Call it with a file's name and its text or bytes, for its path."""

    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
