"""Each limit at its edge, with no servers."""

import re
from pathlib import Path

import pytest

from faceleaf import limits
from faceleaf.errors import BadField
from faceleaf.protocol.events import check_records
from faceleaf.protocol.gallery import GallerySettings
from tests.limits.cases import (
    ENCODERS,
    EVENTS,
    FACE,
    GALLERY,
    OUTSIZED,
    REQUESTS,
    SEARCH,
    event_faults,
    peak_bytes,
    request_faults,
)

pack = ENCODERS["msgpack"]


@pytest.mark.parametrize("name", [*EVENTS, *REQUESTS])
def test_the_limit_passes_and_one_more_is_refused_by_name(name):
    limit, make, named = (EVENTS | REQUESTS)[name]
    faults = event_faults if name in EVENTS else request_faults
    for encode in ENCODERS.values():
        assert faults(encode(make(limit))) == []
        ((code, message),) = set(faults(encode(make(limit + 1))))
        assert code == "too_large"
        assert named in message
        assert f"{limit:,}" in message


@pytest.mark.parametrize("name", OUTSIZED)
def test_an_outsized_record_is_refused_whole(name):
    value, expected, named = OUTSIZED[name]
    for faults in (event_faults, request_faults):
        ((code, message),) = faults(value)
        assert code == expected
        assert named in message


def test_an_unknown_field_may_be_deep_and_a_record_may_be_full():
    deep = []
    for _ in range(200):
        deep = [deep]
    for encode in ENCODERS.values():
        assert event_faults(encode(FACE | {"extra": deep})) == []
    assert event_faults(ENCODERS["json"](FACE).rjust(limits.MAX_RECORD_BYTES)) == []


def test_exact_searches_are_limited_by_the_gallery_size():
    faces = limits.MAX_COMPARISONS // 100
    for costly in ({"exact": True}, {"recall": 1}, {"leaves": 10**6}):
        assert request_faults(pack([SEARCH | costly] * 100), faces) == []
        ((code, message),) = set(request_faults(pack([SEARCH | costly] * 101), faces))
        assert (code, "may hold 100 exact searches" in message) == ("too_large", True)
    assert request_faults(pack([SEARCH | {"exact": True, "filter": {"person": ["Ana"]}}] * 101), faces) == []
    assert request_faults(pack(SEARCH | {"exact": True}), 10 * limits.MAX_COMPARISONS) == []


@pytest.mark.parametrize(("setting", "limit"), [("dim", limits.MAX_DIM), ("shards", limits.MAX_SHARDS)])
def test_a_gallery_has_limits(setting, limit):
    GallerySettings.of(**{"dim": 1, "metric": "l2", setting: limit})
    with pytest.raises(BadField, match=f"{setting}.*{limit}"):
        GallerySettings.of(**{"dim": 1, "metric": "l2", setting: limit + 1})


def test_a_bad_event_of_one_byte_costs_little():
    records = [pack([{}] * limits.MAX_ARRAY)] * 2
    assert peak_bytes(lambda: check_records(records, GALLERY)) < 300 * 2 * limits.MAX_ARRAY


def test_the_docs_give_every_limit():
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
    documented = {name: int(value.replace(",", "")) for value, name in re.findall(r"\| ([\d,]+) \| `(\w+)` \|", page)}
    assert documented == {name: value for name, value in vars(limits).items() if name.isupper() and type(value) is int}
