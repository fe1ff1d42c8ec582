"""The shapes in which a photo and its options can arrive. No server is needed."""

import asyncio
import base64
import io
import json
from contextlib import closing

import pytest
from PIL import Image
from starlette.requests import Request

from faceleaf.errors import BadField, Malformed, TooLarge
from faceleaf.gateway import limits
from faceleaf.gateway.bodies import BodyReader
from faceleaf.gateway.endpoints import Fields
from faceleaf.gateway.throttles import Threads

FORM = "multipart/form-data; boundary=b"


class Options(Fields):
    person: str | None = None


def drawn(kind="JPEG"):
    Image.effect_noise((32, 32), 64).convert("RGB").save(file := io.BytesIO(), kind)
    return file.getvalue()


JPEG = drawn()
TEXT = base64.b64encode(JPEG)
LARGE = JPEG + bytes(2 * limits.BODY_BYTES)


def form(*parts):
    """Each part is the rest of its headers, and its bytes."""
    whole = [*parts, ('name="photo"; filename="a.jpg"', JPEG)]
    lines = (b"--b\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % (head.encode(), data) for head, data in whole)
    return b"".join(lines) + b"--b--\r\n"


@pytest.fixture
def read(tmp_path):
    """Returns the person and the photos, or the body if it holds no photo."""

    async def read(body, content_type, most):
        chunks = [body[at : at + 2**16] for at in range(0, len(body), 2**16)]

        async def receive():
            return {"type": "http.request", "body": chunks.pop(0), "more_body": bool(chunks)}

        scope = {"type": "http", "headers": [(b"content-type", content_type.encode())], "query_string": b""}
        reader = BodyReader(Request(scope, receive))
        if not await reader.holds_photos(most):
            return await reader.read(limits.BODY_BYTES)
        with closing(Threads("test", 1)) as threads:
            options, uploads = await reader.read_photos(Options, most, tmp_path, threads)
        return options.person, [upload.path.read_bytes() for upload in uploads]

    return lambda body, content_type="", most=1: asyncio.run(read(body, content_type, most))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF"])
def test_each_format_is_known_by_its_bytes(read, kind):
    photo = drawn(kind)
    assert read(photo) == read(base64.b64encode(photo), "text/plain") == (None, [photo])


def test_base64_is_read_however_it_is_written(read):
    for text in (
        base64.encodebytes(JPEG),
        base64.urlsafe_b64encode(JPEG).rstrip(b"="),
        b"data:image/jpeg;base64," + TEXT,
    ):
        assert read(text) == (None, [JPEG])
        assert read(json.dumps({"photo": text.decode(), "person": 7}).encode()) == ("7", [JPEG])
    assert read(form(('name="photo"', TEXT)), FORM, most=2) == (None, [JPEG, JPEG])


def test_only_a_photo_may_be_larger_than_a_record(read):
    assert read(LARGE) == read(json.dumps({"photo": base64.b64encode(LARGE).decode()}).encode()) == (None, [LARGE])
    with pytest.raises(TooLarge):
        read(json.dumps({"vector": [0.5] * limits.BODY_BYTES}).encode())


def test_a_message_that_only_mentions_a_photo_is_none(read):
    for message in ({"vector": [1], "photo": "a.jpg"}, {"id": "a", "filter": {"tags": {"photo": "x"}}}, {"softype": 1}):
        assert read(body := json.dumps(message).encode()) == body


@pytest.mark.parametrize(
    ("body", "error", "cause"),
    [
        (b'{"photo": "https://desk.example/a.jpg"}', BadField, "fetches no other URL"),
        (b'{"photo": null}', BadField, "no photo"),
        (b'{"photo": ["%s", "%s"]}' % (TEXT, TEXT), TooLarge, "too many photos"),
        (b'{"photo": [%s0]}' % (b"0," * limits.BODY_BYTES), TooLarge, "values"),
        (TEXT + b"!", Malformed, "not whole base64"),
        (JPEG + bytes(limits.PHOTO_BYTES), TooLarge, "over the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_photo_names_its_cause(read, body, error, cause):
    with pytest.raises(error, match=cause):
        read(body)


@pytest.mark.parametrize(
    ("name", "charset"), [("Zoë", "ISO-8859-1"), ("Иван", "windows-1251"), ("张伟", "GBK"), ("Иван", "UTF-16LE")]
)
def test_a_field_is_decoded_wherever_its_charset_is_declared(read, name, charset):
    value = name.encode(charset)
    assert read(form((f'name="person"\r\nContent-Type: text/plain; charset={charset}', value)), FORM)[0] == name
    assert read(form(('name="person"', value)), f"{FORM}; charset={charset}")[0] == name
    assert read(form(('name="person"', value), ('name="_charset_"', charset.encode())), FORM)[0] == name


@pytest.mark.parametrize(
    ("value", "declared"),
    [
        (b"Zo\xeb", ""),
        ("Zoë".encode(), "; charset=ISO-8859-1"),
        (b"Zoe", "; charset=punycode"),
        (b"Zoe", "; charset=cp9999"),
    ],
)
def test_a_field_that_could_be_garbled_is_refused(read, value, declared):
    with pytest.raises(BadField, match=r"`person`.*UTF-8"):
        read(form(('name="person"', value)), FORM + declared)
