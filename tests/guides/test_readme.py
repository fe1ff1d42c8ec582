import pytest

from tests.guides.reader import Reader, first_missing


def test_first_use(tmp_path):
    with Reader("README.md", tmp_path) as reader:
        reader.follow()


@pytest.mark.parametrize(
    ("printed", "missing"),
    [
        ("stored:   3 in 0.25 s\nsomething else\n12:00 ready", None),
        ("stored: 4 in 0.25 s\nready", "stored: 3 in 1.5 s"),
        ("ready\nstored: 3 in 0.25 s", "… ready …"),
        ("stored: 3 in 0.25 s\nalready", "… ready …"),
    ],
)
def test_the_reader_notices_other_output(printed, missing):
    assert first_missing("stored: 3 in 1.5 s\n… ready …\n", printed) == missing
