"""The command reference, from each command's help."""

import inspect
import re

import click

from benchmarks.report import table
from faceleaf.cli.app import main
from faceleaf.cli.gallery_options import adjustable_options
from faceleaf.cli.options import with_settings
from faceleaf.cli.overview import JOBS
from faceleaf.protocol.gallery import FIXED_AT_CREATION

_VERBATIM = "\b\n"  # click's mark for a paragraph that it must not wrap


def _names_added_by(decorator):
    return {option.name for option in click.command()(decorator(lambda: None)).params}


# configuration.md has these.
_CONNECTION = _names_added_by(with_settings)
_ADJUSTABLE = _names_added_by(adjustable_options)


def contexts(name, parent=None):
    """The context of a command, and then those of its sub-commands."""
    parent = parent or click.Context(main, info_name="faceleaf")
    command = parent.command.get_command(parent, name)
    context = click.Context(command, parent, name, **command.context_settings)
    yield context
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from contexts(child, context)


def examples(command):
    return re.findall(r"^ +(faceleaf .+)$", command.help, re.MULTILINE)


def reference():
    parts = []
    for job, summaries in JOBS.items():
        parts.append(f"## {job}")
        parts += [_entry(context) for name in summaries for context in contexts(name)]
    return "\n\n".join(parts)


def _entry(context):
    command = context.command
    heading = f"### {context.command_path.removeprefix('faceleaf ')}"
    paragraphs = [_paragraph(text) for text in inspect.cleandoc(command.help).split("\n\n") if "Example" not in text]
    if isinstance(command, click.Group):
        return "\n\n".join([heading, *paragraphs])
    usage = " ".join([context.command_path, *filter(None, command.collect_usage_pieces(context))])
    parts = [heading, f"`{usage}`", *paragraphs, "\n".join(["```sh", *examples(command), "```"])]
    options = {option.name: option for option in command.params if isinstance(option, click.Option)}
    elsewhere = _CONNECTION
    if options.keys() >= _ADJUSTABLE:
        elsewhere = {*_CONNECTION, *_ADJUSTABLE, *FIXED_AT_CREATION}
        parts.append("The [gallery settings](configuration.md#gallery-settings) are options of this command.")
    if rows := [_row(option, context) for name, option in options.items() if name not in elsewhere]:
        parts.append(table(["Option", "Meaning"], rows))
    return "\n\n".join(parts)


def _paragraph(text):
    if text.startswith(_VERBATIM):
        return f"```text\n{text.removeprefix(_VERBATIM)}\n```"
    return as_markdown(text)


def _row(option, context):
    flags, meaning = option.get_help_record(context)
    return [f"`{flags}`".replace("|", r"\|"), as_markdown(meaning.replace("  [", " ["))]


def as_markdown(text):
    """Help is plain text, in which flags, variables and patterns need quoting."""
    code = r"`[^`]*`|(?<![\w-])(?:--[a-z][a-z-]*|FACELEAF_\w+|'\S+\*')"
    return re.sub(code, lambda found: f"`{found[0].strip('`')}`", text)
