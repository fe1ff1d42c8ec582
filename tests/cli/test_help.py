"""`--help` lists every command under a job, and each command explains its options and gives examples that parse."""

import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from faceleaf.cli.app import main
from faceleaf.cli.overview import JOBS
from ops.docs.commands import contexts, examples

NAMES = main.list_commands(click.Context(main))
COMMANDS = {context.command_path: context.command for name in NAMES for context in contexts(name)}


def parse(words):
    """Check the arguments as a run would, without running the command."""
    command, context = main, None
    while isinstance(command, click.Group):
        context = click.Context(command, context)
        command = command.get_command(context, words.pop(0))
    assert not command.make_context("example", words, context).args


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout


def test_each_command_is_under_one_job():
    assert sorted(name for summaries in JOBS.values() for name in summaries) == NAMES


def test_the_list_of_commands_imports_none_of_them():
    printed = python(
        "import sys; from faceleaf.cli.app import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    *lines, modules = printed.splitlines()
    assert [line.removesuffix(":") for line in lines if line.endswith(":")] == ["Options", *JOBS]
    assert "faceleaf.cli.commands." not in modules
    assert not {"numpy", "pydantic"} & set(modules.split())


def test_no_command_needs_an_extra_or_the_compiler_for_its_help():
    printed = python(
        "import sys; sys.modules.update(cv2=None, huggingface_hub=None, pi_heif=None, starlette=None, numba=None)\n"
        "from faceleaf.cli.app import main\n"
        f"for name in {NAMES}: main([name, '--help'], standalone_mode=False)"
    )
    assert printed.count("Usage:") == len(NAMES)


@pytest.mark.parametrize("path", COMMANDS)
def test_a_command_explains_its_options_and_its_examples_parse(path, monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda _, value, *__: Path(value))  # the examples' files do not exist
    command = COMMANDS[path]
    assert [option.name for option in command.params if isinstance(option, click.Option) and not option.help] == []
    assert examples(command)
    for example in examples(command):
        assert f"{example} ".startswith(f"{path} ")
        parse(shlex.split(example)[1:])


@pytest.mark.parametrize("line", ["search --by camera", "key add door", "label", "status --follow", "camera a b"])
def test_a_wrong_example_would_be_noticed(line):
    with pytest.raises((click.UsageError, AssertionError)):
        parse(shlex.split(line))
