"""What every forked worker starts with."""

import pytest  # noqa: F401  (multiprocessing imports the main module again in each child)

import faceleaf.cli.app
import faceleaf.service.worker  # noqa: F401
import tests.faults.rig.forked  # noqa: F401
from faceleaf.index import warm_up

warm_up()
