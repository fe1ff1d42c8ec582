import re
from zipfile import ZipFile

import pytest

from tests.ops.programs import ROOT, run
from tests.packaging.installs import Environment


@pytest.mark.timeout(900)  # it downloads every dependency and compiles every kernel
def test_the_demo_runs_from_a_wheel_in_an_empty_environment(tmp_path):
    environment = Environment(tmp_path)
    wheel = environment.build_wheel()
    with ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    source = ROOT / "worker"
    assert {str(path.relative_to(source)) for path in source.rglob("*.lua")} | {"faceleaf/py.typed"} <= packed

    environment.install(wheel)
    # This imports every command, none of which may need an extra to start.
    assert "doctor" in run(environment.bin / "faceleaf", "--help", cwd=tmp_path, env=environment.variables)
    environment.install(f"{wheel}[gateway]")
    printed = environment.run_demo()
    assert '{"people":[{"person":' in printed and "<html" in printed and "back-door-stranger" in printed
    assert float(re.search(r"Recall +([\d.]+)", printed)[1]) > 0.95
    assert re.search(r"query +.*distance", printed), printed
    assert "Faces    1,200" in printed
