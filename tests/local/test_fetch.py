import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from faceleaf.errors import SetupError
from faceleaf.local import fetch


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "user_cache_path", lambda name: tmp_path / name)


def script(folder, name, body):
    path = folder / name
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o700)
    return path


def test_concurrent_first_runs_fetch_once():
    fetches = []

    def fill(folder, report):
        fetches.append(folder)
        time.sleep(0.2)
        (folder / "file").write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: (fetch._fetch_once(["x"], "here", fill) / "file").read_text(), range(4)))
    assert seen == ["whole"] * 4
    assert len(fetches) == 1


def test_an_interrupted_fetch_starts_again_from_nothing():
    def interrupted(folder, report):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch._fetch_once(["x"], "here", interrupted)
    folder = fetch._fetch_once(["x"], "here", lambda folder, report: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


@pytest.mark.parametrize(
    ("body", "at_least", "used"),
    [
        ("echo openjdk 17.0.15 2025-04-15", (17,), True),
        ("echo openjdk 25 2025-09-16", (17,), True),
        ("echo openjdk 11.0.2 2019-01-15", (17,), False),
        ("echo Unrecognized option: --version >&2; exit 1", (17,), False),
        (r"printf '\033[1mApache Maven 3.8.7\033[m'", (3, 6, 3), True),
        ("echo Apache Maven 3.6.0", (3, 6, 3), False),
        ("echo Redis server v=7.0.15 sha=00000000:0 bits=64", (7,), True),
        ("echo Redis server v=6.2.6 sha=00000000:0 bits=64", (7,), False),
    ],
)
def test_a_program_on_the_path_is_used_only_if_new_enough(tmp_path, monkeypatch, body, at_least, used):
    on_path = script(tmp_path, "tool", body)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(fetch, "conda_prefix", lambda *specs: tmp_path / "conda")
    found = fetch.program.__wrapped__("tool", at_least=at_least)
    assert found == (on_path if used else tmp_path / "conda" / "bin" / "tool")


def test_a_failed_download_names_its_cause_and_is_not_cached(tmp_path, monkeypatch):
    maven = script(tmp_path, "mvn", "echo '[ERROR] no route'; echo '[ERROR] see the help'; exit 1")
    monkeypatch.setattr(fetch, "program", lambda *names, **limits: maven)
    for _ in range(2):
        with pytest.raises(SetupError, match=r"cannot fetch a:b:1: no route$"):
            fetch.maven_jars("a:b:1")
