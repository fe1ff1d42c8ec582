"""Programs from conda-forge and jars from Maven Central, fetched once into the user's cache."""

import asyncio
import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from xml.sax.saxutils import escape

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from faceleaf.errors import SetupError
from faceleaf.late_imports import import_lock
from faceleaf.local.child import Child

Report = Callable[[str], None]

JAVA_LOCALE = "C.UTF-8"  # in the plain C locale, Java cannot open a path that is not ASCII

_JDK = "openjdk=21"
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


@cache
def program(name: str, *specs: str, at_least: tuple[int, ...] = (), version_flag: str = "--version") -> Path:
    """`name` from the PATH if its version is new enough, or else from the conda-forge packages `specs`."""
    found = shutil.which(name)
    if found and (not at_least or _version(found, version_flag) >= at_least):
        return Path(found).absolute()
    return conda_prefix(*specs or [name]) / "bin" / name


def java() -> Path:
    return program("java", _JDK, at_least=(17,))


def conda_prefix(*specs: str) -> Path:
    """A folder that holds these conda-forge packages, with their programs in `bin`."""

    async def install_into(prefix: Path, report: Report) -> None:
        with import_lock:
            import rattler

        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        report(f"{len(records)} packages, {sum(record.size or 0 for record in records) / 1e6:.0f} MB")
        await rattler.install(records, prefix, show_progress=False)

    def fill(prefix: Path, report: Report) -> None:
        try:
            asyncio.run(install_into(prefix, report))
        except Exception as error:  # rattler's errors share no base class
            raise SetupError(f"cannot install {specs[0]} from conda-forge: {' '.join(str(error).split())}") from None

    return _fetch_once(specs, "conda-forge", fill)


def maven_jars(*coordinates: str) -> Path:
    """A folder with the jars of these `group:artifact:version` coordinates and all that they need to run."""

    def fill(folder: Path, report: Report) -> None:
        maven = program("mvn", "maven=3.9", _JDK, at_least=(3, 6, 3))
        (folder / "pom.xml").write_text(_pom(coordinates), encoding="utf-8")
        environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
        environment["PATH"] = os.pathsep.join([str(java().parent), *os.get_exec_path()])
        environment["LC_ALL"] = JAVA_LOCALE
        options = ["--batch-mode", "--strict-checksums", "--update-snapshots", "-DincludeScope=runtime"]
        errors = []
        with Child(
            [maven, *options, "-DoutputDirectory=.", _COPY_JARS],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as run:
            for line in run.stdout or ():
                if download := re.search(r"Downloading from .*/(\S+)", line):
                    report(download[1])
                elif "[ERROR]" in line:
                    errors.append(line.partition("[ERROR]")[2].strip())
            if status := run.wait():
                raise SetupError(f"Maven cannot fetch {coordinates[0]}: {errors[0] if errors else f'status {status}'}")

    return _fetch_once(coordinates, "Maven Central", fill)


def _fetch_once(wanted: Sequence[str], source: str, fill: Callable[[Path, Report], None]) -> Path:
    """A folder counts only once it is marked, so an interrupted fetch starts again. conda prefixes cannot be moved."""
    name = re.sub(r"[^\w.]+", "-", wanted[0])
    folder = user_cache_path("faceleaf") / f"{name}-{hashlib.sha256(' '.join(wanted).encode()).hexdigest()[:12]}"
    mark = folder / ".complete"
    if mark.exists():
        return folder
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    console = Console(stderr=True)
    console.print(f"Fetching {wanted[0]} from {source} (first run only)", markup=False, highlight=False, soft_wrap=True)
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("waiting for another process that is fetching it")
        with FileLock(f"{folder}.lock"):
            if not mark.exists():
                progress.update(task, description="resolving")
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder, lambda text: progress.update(task, description=text))
                mark.touch()
    return folder


def _version(executable: str, flag: str) -> tuple[int, ...]:
    answer = subprocess.run([executable, flag], capture_output=True, text=True, errors="replace", check=False)
    number = re.search(r"[ =v](\d+(?:\.\d+)*)", answer.stdout)
    return tuple(map(int, number[1].split("."))) if number and answer.returncode == 0 else ()


def _pom(coordinates: Sequence[str]) -> str:
    artifact = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    wanted = "".join(f"<dependency>{artifact.format(*escape(each).split(':'))}</dependency>" for each in coordinates)
    itself = artifact.format("faceleaf", "jars", 1)
    return f"<project><modelVersion>4.0.0</modelVersion>{itself}<dependencies>{wanted}</dependencies></project>"
