"""Slow libraries are imported when they are first needed, which any thread may be the one to do."""

from threading import RLock

# Hold it around such an import. Two threads that enter one package through different submodules wait for each other's
# module locks, and Python then fails one of them, or hands it a half-made module.
import_lock = RLock()
