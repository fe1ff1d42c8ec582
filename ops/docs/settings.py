"""The tables of settings, from their models."""

from typing import Literal, get_args, get_origin

from pydantic import SecretStr

from benchmarks.report import table
from faceleaf.cli.commands import create
from faceleaf.protocol.gallery import FIXED_AT_CREATION, GallerySettings
from faceleaf.settings import Destination, Notification, Settings, Webhook
from ops.docs.commands import as_markdown


def process():
    return _fields(Settings)


def webhook():
    return _fields(Webhook, without=Destination.model_fields)


def notification():
    return _fields(Notification, without=Destination.model_fields)


def destination():
    return _fields(Destination)


def fixed():
    return _gallery(FIXED_AT_CREATION)


def adjustable():
    return _gallery(name for name in GallerySettings.model_fields if name not in FIXED_AT_CREATION)


def _fields(model, without=()):
    shown = {name: field for name, field in model.model_fields.items() if name not in without}
    rows = [[f"`{name}`", _default(field), _meaning(field)] for name, field in shown.items()]
    return table(["Setting", "Default", "Meaning"], rows)


def _gallery(names):
    """A setting that has a flag is described by that flag's help."""
    options = {option.name: option for option in create.command.params}
    rows = []
    for name in names:
        field, option = GallerySettings.model_fields[name], options.get(name)
        flags = ", ".join(f"`{flag}`" for flag in option.opts + option.secondary_opts) if option else None
        meaning = as_markdown(option.help.partition("  [")[0]) if option else f"{field.description}."
        rows.append([f"`{name}`", flags, _default(field), meaning])
    return table(["Setting", "Option", "Default", "Meaning"], rows)


def _default(field):
    if field.is_required():
        return "required"
    value = field.default.get_secret_value() if isinstance(field.default, SecretStr) else field.default
    if value is None or value in ([], {}, ()):
        return "none"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _meaning(field):
    kinds = (field.annotation, *get_args(field.annotation))
    choices = ", ".join(f"`{choice}`" for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind))
    return f"{field.description}. One of {choices}" if choices else field.description
