"""Follows a page of the manual as its reader would: in one shell, block by block, checking what each prints.

| Fenced block | What happens to it |
|---|---|
| `sh` | It runs, and no command in it may fail, unless the page shows an `Error:` for it |
| `text` | Its lines must appear in this order, after the commands above. `…` is any text, and so is a decimal number |
| `python` | It is saved under the name in its first line, a comment |
"""

import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from faceleaf.local import Child, free_port

ROOT = Path(__file__).resolve().parents[2]

_PORTS = {
    "9092": "FACELEAF_KAFKA=127.0.0.1:{}",
    "6379": "FACELEAF_REDIS=redis://127.0.0.1:{}",
    "9464": "FACELEAF_METRICS_PORT={}",
    "8464": "FACELEAF_HTTP_PORT={}",
}
# The tests' own environment stands in for these lines. tests/packaging does install into an empty one.
_INSTALLS = re.compile(r"^(python3 -m venv|\S*pip install) .*\n", re.MULTILINE)
_PATIENCE_SECONDS = 180


class Reader(ExitStack):
    """`home` stands for `~`. Free ports stand for the usual ones, where the developer's own servers may be.

    `detours` gives, by heading, another page that the reader follows before that heading.
    """

    def __init__(self, page, home, replacements=(), path=(), servers=True, detours=()):
        super().__init__()
        ports = {usual: str(free_port()) for usual in (*_PORTS, "9465", "9466")}
        text = (ROOT / page).read_text("utf-8")
        for heading, other in dict(detours).items():
            assert heading in text, heading
            text = text.replace(heading, (ROOT / other).read_text("utf-8") + heading)
        text = _INSTALLS.sub("", text).replace("~/", f"{home}/")
        text = re.sub(r"(?m)^faceleaf local --dir \S+(?= &)", r"\g<0> --kafka-port 9092 --redis-port 6379", text)
        text = re.sub(rf"\b({'|'.join(ports)})\b", lambda usual: ports[usual[0]], text)
        for shown, used in dict(replacements).items():
            assert shown in text, shown
            text = text.replace(shown, used)
        self.ports = ports
        self._mismatches = []  # reported together, since a run is slow
        self._blocks = re.findall(r"^```(sh|text|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)

        unused = () if servers else ("9092", "6379")
        variables = dict(_PORTS[usual].format(ports[usual]).split("=") for usual in _PORTS if usual not in unused)
        variables["PATH"] = os.pathsep.join(map(str, [Path(sys.executable).parent, *path, *os.get_exec_path()]))
        self._script, self._log = home / "block.sh", home / "terminal.log"
        with self._log.open("wb") as log:
            options = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "bufsize": 0}
            self._shell = self.enter_context(Child(["bash"], cwd=ROOT, env=os.environ | variables, **options))
        self._shell.stdin.write(b"set -o pipefail; trap 'echo; echo \"[failed] $BASH_COMMAND\"' ERR\n")

    @property
    def printed(self):
        return self._log.read_text("utf-8", errors="replace")

    def follow(self, until=None):
        """Goes on to the page's end, or stops before the block that holds the text `until`."""
        while self._blocks:
            kind, text = self._blocks[0]
            if until and until in text:
                return
            del self._blocks[0]
            assert kind != "text", f"no command prints this:\n{text}"
            if kind == "python":
                self._run(f"cat > {text.split()[1]} <<'END'\n{text}END\n", "")
            else:
                has_output = self._blocks and self._blocks[0][0] == "text"
                self._run(text, self._blocks.pop(0)[1] if has_output else "")
        assert not until, f"no block holds {until}"
        assert not self._mismatches, "\n".join(self._mismatches)

    def _run(self, commands, expected):
        start = len(self.printed)
        self._script.write_text(commands, "utf-8")
        self._shell.stdin.write(f". {shlex.quote(str(self._script))} </dev/null; echo; echo [done]\n".encode())
        printed = self._wait(start, commands, "[done]")
        if ("[failed]" in printed) != expected.startswith("Error:"):
            self._mismatches.append(f"{commands}ended with the wrong status:\n{printed}")
        if re.search(r" &( +#.*)?\n", commands):  # what is left running prints later
            self._wait(start, commands, expected)
        elif missing := first_missing(expected, printed):
            self._mismatches.append(f"{commands}did not print {missing!r}:\n{printed}")

    def _wait(self, start, commands, expected):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while missing := first_missing(expected, printed := self.printed[start:]):
            has_failed = expected != "[done]" and "\nError: " in f"\n{printed}"
            assert time.monotonic() < deadline and not has_failed, f"{commands}did not print {missing!r}:\n{printed}"
            time.sleep(0.1)
        return printed


def first_missing(expected, printed):
    """The first line of `expected` that `printed` lacks, taking them in order. Runs of spaces count as one."""
    lines = (f" {' '.join(line.split())} " for line in printed.splitlines())
    for line in expected.splitlines():
        parts = re.split(r"…|(?<![\d.])\d+\.\d+(?![\d.])", f" {' '.join(line.split())} ")
        pattern = ".*".join(map(re.escape, parts)).replace(r"\ .*\ ", r"\ (.*\ )?")  # … may be nothing
        if not any(re.fullmatch(pattern, candidate) for candidate in lines):
            return line
    return None
