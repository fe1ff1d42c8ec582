"""The table of error codes, from the exception classes."""

from http import HTTPStatus

from benchmarks.report import table
from faceleaf import errors
from faceleaf.gateway import errors as http_errors
from ops.docs.endpoints import DOCUMENT


def reference():
    rows = [[f"`{code}`", f"`{kind.__name__}`", _status(kind), kind.__doc__] for code, kind in errors.BY_CODE.items()]
    described = DOCUMENT["components"]["responses"]
    for kind in errors.FaceleafError.__subclasses__():
        if kind.__module__ == http_errors.__name__:
            status = _status(kind)
            cause = described.get(str(status), {"description": f"{HTTPStatus(status).phrase.capitalize()}."})
            rows.append([f"`{kind.code}`", None, status, cause["description"]])
    return table(["Code", "Python class", "HTTP status", "Cause"], sorted(rows, key=lambda row: row[2]))


def _status(kind):
    return http_errors.status_of(kind(""))
