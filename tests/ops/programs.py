"""The programs that check what is in ops/."""

import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from platformdirs import user_cache_path

ROOT = Path(__file__).resolve().parents[2]
OPS = ROOT / "ops"


def run(*command, **options):
    """Its standard output. A failure shows all that it printed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def promtool():
    """conda-forge's Prometheus lacks it, so it is unpacked from Debian's package, which needs no root."""
    kept = user_cache_path("faceleaf") / "promtool"
    if found := shutil.which("promtool") or shutil.which(kept):
        return found
    if not shutil.which("apt-get"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("promtool is not on the PATH")
    kept.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=kept.parent) as folder:
        Path(folder, "partial").mkdir()
        private = ["-o", f"Dir::State::Lists={folder}", "-o", f"Dir::Cache={folder}"]
        run("apt-get", *private, "update")
        is_apart = run("apt-cache", *private, "search", "--names-only", "^promtool$")  # since Debian 13
        run("apt-get", *private, "download", "promtool" if is_apart else "prometheus", cwd=folder)
        run("dpkg-deb", "--extract", next(Path(folder).glob("*.deb")), Path(folder, "files"))
        Path(folder, "files/usr/bin/promtool").replace(kept)
    return kept
