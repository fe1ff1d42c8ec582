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


@cache
def workloads():
    """The module that defines the reference workloads."""
    spec = importlib.util.spec_from_file_location("workloads", shared_path("workloads.py"))
    module = sys.modules["workloads"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
