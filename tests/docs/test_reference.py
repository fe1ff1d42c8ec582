"""The reference pages agree with the code."""

import re
import tomllib

from pydantic import SecretStr

from benchmarks.report import DOCS, page_with
from faceleaf.cli.commands import configure, create
from faceleaf.protocol.gallery import FIXED_AT_CREATION, GallerySettings
from faceleaf.settings import Notification, Settings, Webhook
from ops.docs.blocks import stale_blocks


def section(page, heading):
    return (DOCS / page).read_text(encoding="utf-8").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def flags(command):
    return {option.name for option in command.command.params}


def test_the_generated_references_are_up_to_date():
    assert [marker for marker, _ in stale_blocks()] == [], "run `python -m ops.docs`"


def test_each_block_that_a_benchmark_writes_is_on_one_page():
    source = "".join(path.read_text(encoding="utf-8") for path in (DOCS.parent / "benchmarks").rglob("*.py"))
    markers = re.findall(r', "([a-z-]+)", (?:options\.)?write\b', source)
    assert len(markers) > 20
    assert {page_with(marker).parent.name for marker in markers} == {"internals"}


def test_every_setting_is_described():
    for model in (Settings, Webhook, Notification, GallerySettings):
        assert [name for name, field in model.model_fields.items() if not field.description] == []


def test_the_example_settings_file_loads():
    text = re.search(r"```toml(.+?)```", section("reference/configuration.md", "Connection settings"), re.DOTALL)[1]
    example = tomllib.loads(text)
    assert Settings(**example).redis == SecretStr(example["redis"])


def test_gallery_settings_have_the_flags_that_the_manual_promises():
    names = GallerySettings.model_fields.keys()
    assert names - flags(create) == {"calibrated_faces", "rules"}
    assert names - flags(configure) == {"calibrated_faces", "rules", *FIXED_AT_CREATION} - {"model"}


def test_the_log_events_in_the_manual_are_logged():
    source = "".join(path.read_text(encoding="utf-8") for path in (DOCS.parent / "worker").rglob("*.py"))
    first_cells = re.findall(r"^\| (.+?) \|", section("running/operations.md", "Logs"), re.MULTILINE)[1:]
    events = set(re.findall(r"`(.+?)`", " ".join(first_cells)))
    assert events and events <= set(re.findall(r'log[._]\w+\(\s*"(.+?)"', source))
