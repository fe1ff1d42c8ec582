"""The face index: arrays in, arrays out, no I/O."""

from faceleaf.index.audit import Auditor
from faceleaf.index.core import Index, warm_up
from faceleaf.index.layout import Build, Layout

__all__ = ["Auditor", "Build", "Index", "Layout", "warm_up"]
