"""When a rebuild is due. The time is an argument, so nothing here waits."""

from types import SimpleNamespace

import pytest

from faceleaf.protocol.gallery import GallerySettings
from faceleaf.store.generations import Built
from faceleaf.store.rebuild_trigger import progress, wanted_code_bytes

SETTINGS = GallerySettings.of(dim=512, metric="cosine", max_distance=0.55)


def head(settings=SETTINGS, *, damaged=False, holds_erased=False, **built):
    usual = {"faces": 1000, "leaves": 7, "at": 100, "rest": 30, "wanted_code_bytes": wanted_code_bytes(SETTINGS)}
    built = Built(**usual | built)
    return SimpleNamespace(settings=settings, generation=1, built=built, damaged=damaged, holds_erased=holds_erased)


@pytest.mark.parametrize(("changes", "holds_erased"), [(10_000, False), (1, True)])
def test_turnover_and_erasures_wait_out_the_rest(changes, holds_erased):
    assert progress(head(holds_erased=holds_erased), changes, 1000, now=129) < 1
    assert progress(head(holds_erased=holds_erased), changes, 1000, now=131) >= 1


def test_the_rest_does_not_delay_a_doubled_gallery_a_repair_or_a_new_setting():
    assert progress(head(), 1001, 2001, now=101) >= 1
    assert progress(head(damaged=True), 0, 1000, now=101) >= 1
    assert progress(head(SETTINGS.changed(tree="svm")), 0, 1000, now=101) >= 1


def test_a_builder_whose_clock_is_ahead_puts_nothing_off():
    assert progress(head(at=3700), 10_000, 1000, now=100) >= 1


@pytest.mark.parametrize(
    ("change", "code_bytes"),
    [
        ({"max_distance": 0.68}, 32),
        ({"max_distance": None}, 64),
        ({"recall": 0.999999}, 32),
        ({"max_distance": 0.5}, 24),
        ({"recall": 0.9}, 24),
        ({"recall": 1}, 24),
    ],
)
def test_a_setting_starts_a_rebuild_if_it_calls_for_other_codes(change, code_bytes):
    changed = SETTINGS.changed(**change)
    assert wanted_code_bytes(changed) == code_bytes
    assert (progress(head(changed), 0, 1000, now=101) >= 1) == (code_bytes != 24)
    assert progress(head(changed, wanted_code_bytes=None, leaves=1), 0, 1000, now=101) == 0, "it has no codes"
