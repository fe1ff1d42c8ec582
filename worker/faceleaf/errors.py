"""Every error that Faceleaf raises on purpose. A message names the cause and never holds a vector or a password.

Each class's docstring is its entry in docs/reference/errors.md.
"""


class FaceleafError(Exception):
    """A bug in Faceleaf, whose log says more; retry once. In Python it is the base of all the others."""

    code = "internal"  # the name on the wire and in metrics


class BadInput(FaceleafError, ValueError):
    """A message, file or argument is wrong, in a way that has no code of its own."""

    code = "bad_input"


class Malformed(BadInput):
    """The record is empty or is neither JSON nor msgpack, or a message is not a map."""

    code = "malformed"


class BadField(BadInput):
    """A field is missing, unknown, misspelt, of the wrong type or out of range."""

    code = "bad_field"


class BadVector(BadInput):
    """The vector has the wrong length, byte order or scale, holds NaN or infinity, or is all zeros under cosine."""

    code = "bad_vector"


class WrongModel(BadInput):
    """The gallery has a `model`, and the message names another or none."""

    code = "wrong_model"


class LowQuality(BadInput):
    """The face's `quality` is below the gallery's `min_quality`."""

    code = "low_quality"


class TooLarge(BadInput):
    """The input or its reply is past a limit. Send it in smaller parts."""

    code = "too_large"


class Conflict(BadInput):
    """An upsert would give a named or watched face someone else's vector. Use a new id, or `replace`."""

    code = "conflict"


class Erased(BadInput):
    """An upsert would bring back an erased face. `readmit` allows that."""

    code = "erased"


class NotFound(FaceleafError, LookupError):
    """There is no such face, person or picture."""

    code = "not_found"


class Stale(FaceleafError):
    """The worker is too far behind Kafka, or has not reached `after`. Retry."""

    code = "stale"


class Overloaded(FaceleafError):
    """The worker had no room or time for the request. Retry after a pause."""

    code = "overloaded"


class Unavailable(FaceleafError):
    """Kafka, Redis or a slice's worker cannot be reached, or access was denied. Retry."""

    code = "unavailable"


class Timeout(FaceleafError, TimeoutError):
    """No worker replied in time. Retry."""

    code = "timeout"


class SetupError(FaceleafError):
    """A setting, topic or server needs an operator. The message names the fix."""

    code = "setup"


class NoGallery(SetupError):
    """There is no gallery with that name."""

    code = "no_gallery"


def _family(root: type[FaceleafError]) -> list[type[FaceleafError]]:
    return [root, *(member for child in root.__subclasses__() for member in _family(child))]


BY_CODE = {kind.code: kind for kind in _family(FaceleafError)}
