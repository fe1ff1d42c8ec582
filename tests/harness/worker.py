import json
import sys
from functools import cached_property
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from faceleaf.local import Child
from tests.harness.waiting import wait_for

FACELEAF = (sys.executable, "-m", "faceleaf")
_http = build_opener(ProxyHandler({}))


class WorkerProcess(Child):
    """`faceleaf serve`, with its JSON log in the file `log`."""

    def __init__(self, env, log, role="all", launcher=FACELEAF, flags=()):
        self.log = log
        command = [*launcher, "serve", "--role", role, "--metrics-port", "0", "--log-format", "json", *flags]
        with log.open("wb") as output:
            super().__init__(command, env=env, stdout=output, stderr=output)

    def output(self):
        return self.log.read_text(errors="replace")

    def logged(self, event):
        """The log's entries whose `event` holds this text."""
        entries = (json.loads(line) for line in self.output().splitlines() if line[:1] + line[-1:] == "{}")
        return [entry for entry in entries if event in entry["event"]]

    @cached_property
    def address(self):
        def listening():
            self.check_alive()
            return self.logged("listening")

        return wait_for(listening)[0]["url"].removesuffix("/metrics")

    def check_alive(self):
        assert self.poll() is None, f"the worker exited with {self.returncode}:\n{self.output()}"

    def get(self, path):
        """(status, text)"""
        self.check_alive()
        try:
            with _http.open(self.address + path, timeout=30) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except (URLError, ConnectionError) as error:
            return 0, str(error)

    def wait_ready(self):
        wait_for(lambda: self.get("/readyz")[0] == 200, seconds=240, every=0.1)
        return self

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        # Tests poll this, and parsing the whole page is slow.
        lines = [line for line in self.get("/metrics")[1].splitlines() if line.startswith(name)]
        families = text_string_to_metric_families("\n".join(lines))
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        assert samples, f"no metric {name}"
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
