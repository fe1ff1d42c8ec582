"""Faceleaf in an empty environment, away from the checkout.

python -m tests.packaging.installs git       installs HEAD from a git URL with pip, and runs the demo
python -m tests.packaging.installs lowest    runs tests on the lowest versions that pyproject.toml allows
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from uv import find_uv_bin

from faceleaf.demo.faces import generated
from faceleaf.local import Child
from tests.ops.programs import ROOT, run

_AT_LOWEST = ("files", "kafka", "worker", "ops", "local/test_fetch.py", "index", "methods", "vision", "admin", "cli")


class Environment:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv/bin"
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.uv("venv", "--python", sys.executable, self.bin.parent)

    def uv(self, *arguments):
        return run(find_uv_bin(), *arguments, cwd=self.folder, env=self.variables)

    def install(self, *arguments):
        self.uv("pip", "install", "--python", self.bin / "python", *arguments)

    def build_wheel(self):
        """From just what the Dockerfile copies."""
        source = self.folder / "source"
        shutil.copytree(ROOT / "worker", source / "worker", ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, source)
        self.uv("build", "--python", sys.executable, "--out-dir", self.folder, source)
        shutil.rmtree(source)
        (wheel,) = self.folder.glob("*.whl")
        return wheel

    def run_demo(self):
        """Runs `demo --keep` and the commands that it suggests. Returns what they printed."""
        faces, scratch = generated(1500, dim=32), self.folder / "tmp"
        np.savez(self.folder / "faces.npz", vectors=faces.vectors, person=np.array(faces.people))
        scratch.mkdir()
        options = {"cwd": self.folder, "env": self.variables | {"TMPDIR": str(scratch)}}
        command = [self.bin / "faceleaf", "demo", "--faces", "faces.npz", "--keep"]
        with Child(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options) as demo:
            lines = []
            while "Ctrl-C" not in (line := demo.stdout.readline()):
                assert line, "".join(lines)
                lines.append(line)
            suggested = [line for line in lines if line.startswith(("  export ", "  faceleaf "))]
            printed = run("sh", "-ec", "".join(suggested).replace(" --watch", ""), **options)
            if shown := re.search(r"Address +http://(\S+)/\s+Key +(\S+)", "".join(lines)):
                with closing(HTTPConnection(shown[1], timeout=60)) as gateway:
                    for path in ("/v1/galleries/faces/people?limit=1", "/v1/galleries/campus/alerts", "/"):
                        gateway.request("GET", path, headers={"Authorization": f"Bearer {shown[2]}"})
                        printed += gateway.getresponse().read().decode()
            demo.send_signal(signal.SIGINT)
            assert demo.wait(120) == 0
        assert not list(scratch.glob("faceleaf-demo-*")), "the demo left its faces behind"
        return "".join(lines) + printed


def from_git(environment):
    environment.install("pip")
    run(environment.bin / "pip", "install", "--no-compile", f"git+{ROOT.as_uri()}", cwd=environment.folder)
    print(environment.run_demo())


def at_lowest(environment, pytest_arguments):
    project = ROOT / "pyproject.toml"
    environment.install(
        "--resolution", "lowest-direct", "-r", project, *(f"--extra={name}" for name in ("test", "vision", "gateway"))
    )
    environment.install("--no-deps", environment.build_wheel())
    print(environment.uv("pip", "freeze", "--python", environment.bin / "python"), flush=True)
    is_named = any((ROOT / argument.partition("::")[0]).exists() for argument in pytest_arguments)
    tests = [] if is_named else [f"tests/{name}" for name in _AT_LOWEST]
    command = [environment.bin / "pytest", "-q", "-p", "no:cacheprovider", *tests, *pytest_arguments]
    return subprocess.run(command, cwd=ROOT, env=environment.variables, check=False).returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["git", "lowest"])
    arguments, for_pytest = parser.parse_known_args()
    with TemporaryDirectory(prefix="faceleaf-install-") as folder:
        environment = Environment(Path(folder))
        sys.exit(from_git(environment) if arguments.check == "git" else at_lowest(environment, for_pytest))
