"""A time on the command line, spelt the same for every command."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from faceleaf.files import Reading
from faceleaf.files.cells import read_time

SPELLINGS = "ISO 8601, epoch milliseconds, or an age such as 90m, 2h or 7d"

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_FIRST_YEAR = 1974  # of the times that a message can hold


def read_moment(text: str, flag: str, reading: Reading, is_ahead: bool = False) -> int:
    """Epoch milliseconds, or 0 for the beginning. Without a zone, here or in `reading`, a time is local.

    A length of time, such as 7d, counts back from now, or forward if the time `is_ahead`.
    """
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text):
        moment_ms = round((time.time() + (1 if is_ahead else -1) * float(age[1]) * _UNIT_SECONDS[age[2]]) * 1000)
        return moment_ms if moment_ms >= (_FIRST_YEAR - 1970) * 366 * 86_400_000 else 0
    if text == "0":
        return 0
    if reading.time_format is None and not re.fullmatch(r"\d{9,}", text):
        with suppress(ValueError):
            given = datetime.fromisoformat(text)
            if given.year < _FIRST_YEAR:
                return 0
            is_local = given.tzinfo is None and reading.timezone is None
            text = (given.astimezone() if is_local else given).isoformat()
    return read_time(text, flag, replace(reading, timezone=reading.timezone or datetime.now().astimezone().tzinfo))
