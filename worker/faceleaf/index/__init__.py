"""The face index: arrays in, arrays out, no I/O."""

from faceleaf.index.audit import Auditor
from faceleaf.index.core import Index
from faceleaf.index.fitting import Build, fit_layout
from faceleaf.index.layout import Layout
from faceleaf.index.redundancy import Redundancy
from faceleaf.index.tree import TreeLimits
from faceleaf.index.warming import warm_up

__all__ = ["Auditor", "Build", "Index", "Layout", "Redundancy", "TreeLimits", "fit_layout", "warm_up"]
