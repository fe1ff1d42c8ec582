"""Which test process gets which files, and when."""

from xdist.scheduler import LoadFileScheduling

# A long file that started last would leave the other processes idle. Waiting and computing take turns here.
_LONGEST = (
    "tests/guides/test_production.py",
    "tests/index/test_kernels.py",
    "tests/guides/",
    "tests/faults/test_workers.py",
    "tests/gateway/console/",
    "tests/packaging/",
    "tests/faults/test_cluster.py",
    "tests/vision/test_commands.py",
    "tests/vision/test_service.py",
    "tests/index/test_recall.py",
    "tests/gateway/api/",
    "tests/security/test_locked_servers.py",
    "tests/protocol/test_wire.py",
    "tests/query/test_filters.py",
    "tests/admin/",
    "tests/worker/rebuild/test_kernel_loader.py",
    "tests/methods/test_fbclus.py",
    "tests/local/",
    "tests/faults/",
)
# The files of each share one gallery and its processes.
_KEPT_TOGETHER = ("tests/gateway/api/", "tests/gateway/console/")


def longest_first(items):
    """Files that need no servers are quick, and come last. Each file keeps its own order."""
    with_servers = {item.path for item in items if "server_settings" in item.fixturenames}

    def rank(item):
        listed = (place for place, path in enumerate(_LONGEST) if item.nodeid.startswith(path))
        return next(listed, len(_LONGEST) + (item.path not in with_servers))

    return sorted(items, key=rank)


class Scheduling(LoadFileScheduling):
    """Gives a process a whole file at a time, or a whole folder whose files share fixtures."""

    def _split_scope(self, nodeid):
        return next(filter(nodeid.startswith, _KEPT_TOGETHER), None) or super()._split_scope(nodeid)
