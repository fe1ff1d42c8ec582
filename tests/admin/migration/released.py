"""A release, unpacked from its commit and run with the installed dependencies."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

COMMITS = {1: "3f37c37", 2: "3bac297"}  # by the format that each writes
_REPOSITORY = Path(__file__).parents[3]
# An ingest worker of a small gallery needs no kernel, and compiling them all takes a minute.
WITHOUT_WARM_UP = (
    "import faceleaf.service.worker as w; w.warm_up = lambda: None; from faceleaf.cli.app import main; main()"
)


class Released:
    def __init__(self, folder, its_format):
        commit = COMMITS[its_format]
        archive = subprocess.run(
            ["git", "-C", _REPOSITORY, "archive", commit, "worker"], capture_output=True, check=False
        )
        if archive.returncode:
            pytest.skip(f"this checkout lacks the commit {commit}")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        self.env = {"PYTHONPATH": str(Path(folder, "worker"))}

    def run(self, gallery, *arguments, status=0):
        """A command. Returns all that it printed."""
        return self.python(gallery, "-m", "faceleaf", *arguments, status=status)

    def python(self, gallery, *arguments, status=0):
        env = os.environ | gallery.env | self.env
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], env=env, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def serve(self, gallery, program=WITHOUT_WARM_UP):
        return gallery.serve("ingest", launcher=(sys.executable, "-c", program), env=self.env)
