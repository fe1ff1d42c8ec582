"""The `faceleaf` entry point: finds the commands, and turns expected failures into one line."""

import pkgutil
from importlib import import_module
from typing import Any

import click

from faceleaf.cli import commands
from faceleaf.cli.overview import JOBS
from faceleaf.errors import FaceleafError

# A trailing underscore lets a module be named after a keyword.
_MODULES = {module.name.rstrip("_"): module.name for module in pkgutil.iter_modules(commands.__path__)}


class _Commands(click.Group):
    """Imports only the command that runs, so that each starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"{commands.__name__}.{_MODULES[cmd_name]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for job, summaries in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (FaceleafError, OSError) as error:
            message = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(error))
            raise click.ClickException(message) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="faceleaf")
def main() -> None:
    """Streaming 1:N face search on Kafka and Redis.

    `faceleaf COMMAND --help` gives a command's options, with examples.
    """
