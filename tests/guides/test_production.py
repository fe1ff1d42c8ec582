import re
import shlex
import sys
import tomllib

import pytest

from tests.admin.migration.released import WITHOUT_WARM_UP, Released
from tests.guides.reader import ROOT, Reader

PAGE = "docs/guides/production.md"


def install_released(folder):
    (folder / "bin").mkdir(parents=True)
    variables = [f"{name}={value}" for name, value in Released(folder, 1).env.items()]
    for name, arguments in {"python": [], "faceleaf": ["-c", WITHOUT_WARM_UP]}.items():
        command = shlex.join(["env", *variables, sys.executable, *arguments])
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "bin" / name).chmod(0o755)


@pytest.mark.timeout(1200)  # three brokers and four workers, on a machine that may be busy
def test_the_guide(tmp_path):
    folder = tmp_path / "faceleaf-production"
    upgrade = {"## 9. End the rehearsal": "docs/running/upgrading.md"}
    with Reader(PAGE, tmp_path, servers=False, detours=upgrade) as reader:
        reader.follow(until="old/bin/faceleaf create")
        install_released(folder / "old")
        reader.follow()

    assert not re.findall(r"(?m)^(?:warn|fail) .*", reader.printed)
    shown = tomllib.loads(re.search(r"```toml\n(.*?)```", (ROOT / PAGE).read_text("utf-8"), re.DOTALL)[1])
    for file in (folder / "site").glob("*.toml"):
        written = tomllib.loads(file.read_text("utf-8"))
        assert written.keys() == shown.keys() - ({"redis"} if file.stem == "app" else set())
        assert written["kafka_password"] not in reader.printed
        assert file.stat().st_mode & 0o077 == 0
