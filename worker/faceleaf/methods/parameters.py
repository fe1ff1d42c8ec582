"""Checks of an estimator's parameters, which scikit-learn leaves to `fit`."""

from collections.abc import Collection
from numbers import Integral

from faceleaf.errors import BadField


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise BadField(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    if not isinstance(value, Integral) or int(value) < least or (most is not None and int(value) > most):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise BadField(f"{name} must be a whole number {allowed}, not {value!r}")
