"""The manual's Python examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import subprocess
from pathlib import Path

import click
import pytest

from faceleaf.cli.app import main

ROOT = Path(__file__).resolve().parents[2]
TOPICS = sorted(set(ROOT.glob("docs/*/*.md")) - set(ROOT.glob("docs/guides/*.md")))  # tests/guides runs those
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*/*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, languages):
    return re.findall(rf"^ *```(?:{languages})\n(.*?)^ *```", text_of(page), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def gallery(new_module_gallery):
    gallery = new_module_gallery().create(128, max_distance=0.5)
    gallery.serve()
    return gallery


@pytest.mark.parametrize("page", [page for page in TOPICS if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, gallery, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in gallery.env.items():
        monkeypatch.setenv(name, value)
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), {"__name__": "__main__"})


def test_the_readme_links_every_page():
    readme = text_of(ROOT / "README.md")
    assert [page for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []


def test_only_the_java_examples_need_a_checkout_once_a_guide_has_installed():
    commands = "".join(block for page in ROOT.glob("docs/guides/*.md") for block in blocks(page, "sh"))
    assert re.findall(r"\$\{?CHECKOUT\}?/([\w/.]+)", commands) == ["examples/java"]


def test_the_pages_that_the_code_names_exist():
    named = subprocess.check_output(["git", "grep", "-hoIE", r"docs/[a-z/-]+\.md"], cwd=ROOT, text=True).split()
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_commands_and_their_options_exist():
    lines = [
        line
        for page in PAGES
        for line in [
            *re.findall(r"^ *(?:\$ )?faceleaf (.*)", "".join(blocks(page, "sh|console")).replace("\\\n", ""), re.M),
            *re.findall(r"`faceleaf ([a-z][^`]*)`", text_of(page)),
        ]
    ]
    assert len(lines) > 50
    for line in lines:
        command, words = main, shlex.split(line.partition(" | ")[0], comments=True)
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, f"no such command: faceleaf {line}"
        known = {"--help", *(flag for option in command.params for flag in option.opts + option.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, f"faceleaf {line}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
