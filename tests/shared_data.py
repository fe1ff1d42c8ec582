"""The research data beside the checkout. Tests that need it skip where it is missing, but never in CI."""

import importlib.util
import os
import sys
from functools import cache
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared_path(name):
    path = DATA / name
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the research data {name} is missing")
    return path


def workloads():
    """The module that defines the reference workloads."""
    return _module("workloads")


def doors():
    """The module that defines the door workloads: photos of real people, and simulated visits."""
    return _module("doors")


@cache
def _module(name):
    spec = importlib.util.spec_from_file_location(name, shared_path(f"{name}.py"))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
