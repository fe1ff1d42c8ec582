"""Reading a request's query, body and photos, never past their limits."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import parse_qsl

import msgspec
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header
from starlette.requests import Request

from faceleaf.errors import BadField, BadInput, Malformed, TooLarge
from faceleaf.gateway import limits
from faceleaf.gateway.errors import SlowBody
from faceleaf.gateway.photos import Upload
from faceleaf.gateway.throttles import Threads
from faceleaf.protocol import codec, fields

Shape = TypeVar("Shape")
Pairs = list[tuple[str, str]]

HOW_TO_SEND_A_PHOTO = "as the file `photo` of a multipart form, as the whole body, or in base64 as `photo` in JSON"

_MULTIPART = "multipart/form-data"
_MOST_FIELDS = 32
_MOST_JSON_VALUES = 100_000  # beside a photo; decoding millions would take far more memory than the body has
_BASE64_GROWTH = 1.4  # four characters for three bytes, and line breaks
_FORM_OVERHEAD_BYTES = 2**16
# How JPEG, PNG, GIF, BMP, TIFF, WebP, PPM, and HEIF and AVIF files begin.
_IMAGE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|BM|II\*\0|MM\0\*|RIFF|P[1-6]\s|\0\0..ftyp", re.DOTALL)
_DATA_URL = re.compile(rb"data:[^,]{0,100},")
# Python knows more, but some of those are no charsets, and take quadratic time.
_CHARSET = re.compile(
    r"utf-?(8|16|32)(-?[lb]e)?|(us-)?ascii|iso-8859-\d\d?|latin-?\d|(windows-|cp)\d{3,4}|koi8-[ru]"
    r"|gb(k|2312|18030)|big5|shift[-_]jis|euc-(jp|kr)"
)


class Uploaded(NamedTuple, Generic[Shape]):
    """A request's photos, with the options from its form and its query. The files are deleted when it ends."""

    form: Shape
    uploads: list[Upload]


class _PhotoOrVector(msgspec.Struct):
    photo: msgspec.Raw = msgspec.Raw()
    vector: msgspec.Raw = msgspec.Raw()


class BodyReader:
    """One request's body. Its start can be looked at before the limit for the whole is chosen."""

    def __init__(self, request: Request) -> None:
        self._request, self._stream = request, request.stream()
        self._deadline = asyncio.get_running_loop().time() + limits.BODY_SECONDS
        self._content_type = request.headers.get("content-type", "")
        self._start = bytearray()

    async def holds_photos(self, most_photos: int) -> bool:
        """Goes by the bytes, since curl and many cameras send any body under the same Content-Type."""
        self._check_size(0, _most_bytes(most_photos))
        if self._content_type.lower().startswith((_MULTIPART, "image/")):
            return True
        while len(self._start) <= limits.BODY_BYTES and (chunk := await self._next()) is not None:
            self._start += chunk
        return _is_photo_body(bytes(self._start))

    async def read(self, most_bytes: int) -> bytes:
        if not (body := b"".join([chunk async for chunk in self._chunks(most_bytes)])):
            raise Malformed("the request has no body")
        if _is_photo(body):
            raise Malformed("the body is a photo, which only /enroll, /search, /verify and /sightings take")
        return body

    async def read_photos(
        self, shape: type[Shape], most_photos: int, folder: Path, threads: Threads
    ) -> Uploaded[Shape]:
        """The body waits on disk, so only as many are in memory as `threads` unpack at once."""
        with (spooled := folder / "body").open("wb") as file:
            async for chunk in self._chunks(_most_bytes(most_photos)):
                await asyncio.to_thread(file.write, chunk)
        options, uploads = await threads(lambda: _unpack(spooled, self._content_type, most_photos))
        return Uploaded(from_text([*query_of(self._request), *options], shape), uploads)

    async def _chunks(self, most_bytes: int) -> AsyncIterator[bytes]:
        size, chunk = 0, bytes(self._start)
        while True:
            self._check_size(size := size + len(chunk), most_bytes)
            if chunk:
                yield chunk
            if (following := await self._next()) is None:
                return
            chunk = following

    async def _next(self) -> bytes | None:
        try:
            async with asyncio.timeout_at(self._deadline):
                return await anext(self._stream, None)
        except TimeoutError:
            raise SlowBody(f"the body did not arrive within {limits.BODY_SECONDS} s") from None

    def _check_size(self, received: int, most_bytes: int) -> None:
        if max(received, int(self._request.headers.get("content-length", 0))) > most_bytes:
            raise TooLarge(f"the body is over the limit of {most_bytes:,} bytes")


def as_shape(body: bytes, shape: type[Shape]) -> Shape:
    decoded = codec.decode(body)
    if decoded.is_array or not isinstance(decoded.messages[0], dict):
        raise Malformed("the body must be one JSON object")
    return fields.read_as(shape, decoded.messages[0])


def query_of(request: Request) -> Pairs:
    """Starlette's own reading would turn bytes that are not UTF-8 into replacement characters."""
    try:
        return parse_qsl(request.scope["query_string"].decode(), errors="strict")
    except UnicodeError:
        raise BadField("the query is not UTF-8") from None


def from_text(pairs: Iterable[tuple[str, str]], shape: type[Shape]) -> Shape:
    """Reads a query's or a form's fields. An empty one counts as absent."""
    values: dict[str, str] = {}
    for name, value in pairs:
        if value and values.setdefault(name, value) != value:
            raise BadField(f"`{name}` is given twice, with different values")
    try:
        return msgspec.convert(values, shape, strict=False)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, BadInput):
            raise error.__cause__ from None
        raise BadField(str(error).replace("Object", "the request").replace("$.", "")) from None


def _most_bytes(photos: int) -> int:
    return min(limits.FORM_BYTES, int(photos * limits.PHOTO_BYTES * _BASE64_GROWTH) + _FORM_OVERHEAD_BYTES)


def _is_photo_body(start: bytes) -> bool:
    if _is_photo(start):
        return True
    if b'"photo"' not in start or not _is_json_object(start):
        return False
    if len(start) > limits.BODY_BYTES:
        return True
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        given = msgspec.json.decode(start, type=_PhotoOrVector)
        return bool(given.photo) and bytes(given.vector) in (
            b"",
            b"null",
        )  # a sighting may have fields of its sender's own
    return False


def _is_json_object(data: bytes) -> bool:
    return data[:100].lstrip().startswith(b"{")


def _is_photo(data: bytes) -> bool:
    return bool(_IMAGE.match(data)) or _is_photo_as_text(data)


def _is_photo_as_text(data: bytes) -> bool:
    start = data[:200].lstrip()
    with suppress(ValueError):
        return bool(_DATA_URL.match(start) or _IMAGE.match(_from_base64(start[:16])))
    return False


def _from_base64(text: bytes) -> bytes:
    """Takes either alphabet, with or without line breaks and padding."""
    bare = text.translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n=")
    return base64.b64decode(bare + b"=" * (-len(bare) % 4), validate=True)


def _unpack(body: Path, content_type: str, most_photos: int) -> tuple[Pairs, list[Upload]]:
    """Returns the options in a body, and its photos as files beside it. Blocks."""
    photos = _PhotoFiles(body.parent, most_photos)
    if content_type.lower().startswith(_MULTIPART):
        options = _unpack_form(body, content_type, photos)
    elif _is_json_object(data := body.read_bytes()):
        options = _unpack_json(data, photos)
    else:
        options = []
        photos.add(data)
    if not photos.uploads:
        raise BadField(f"the request has no photo; send one {HOW_TO_SEND_A_PHOTO}")
    return options, photos.uploads


class _PhotoFiles:
    """Saves a request's photos, whether each came as it is, in base64 or as a data URL."""

    def __init__(self, folder: Path, most: int) -> None:
        self._folder, self._most = folder, most
        self.uploads: list[Upload] = []

    def add(self, data: bytes, name: str = "") -> None:
        number = len(self.uploads) + 1
        if number > self._most:
            raise TooLarge(f"the request has too many photos; the limit is {self._most}")
        name = name[:100] or ("the photo" if self._most == 1 else f"photo {number}")
        if _is_photo_as_text(data):
            try:
                data = _from_base64(_DATA_URL.sub(b"", data, count=1))
            except ValueError:
                raise Malformed(f"{name} is text, but not whole base64") from None
        if len(data) > limits.PHOTO_BYTES:
            raise TooLarge(f"{name} is over the limit of {limits.PHOTO_BYTES:,} bytes")
        self.uploads.append(Upload(name, self._folder / f"{number}.photo"))
        self.uploads[-1].path.write_bytes(data)


def _unpack_json(data: bytes, photos: _PhotoFiles) -> Pairs:
    if data.count(b",") > _MOST_JSON_VALUES:
        raise TooLarge(f"the body has over {_MOST_JSON_VALUES:,} values")
    try:
        given = msgspec.json.decode(data, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Malformed(f"the body is not valid JSON: {error}") from None
    sent = given.pop("photo", None) or []
    for photo in sent if isinstance(sent, list) else [sent]:
        if not (isinstance(photo, str) and _is_photo_as_text(text := photo.encode())):
            raise BadField("`photo` must be a photo in base64, or a data URL; the gateway fetches no other URL")
        photos.add(text)
    return [
        (name, value if isinstance(value, str) else msgspec.json.encode(value).decode())
        for name, value in given.items()
        if value is not None
    ]


def _unpack_form(body: Path, content_type: str, photos: _PhotoFiles) -> Pairs:
    texts: list[Field] = []

    def on_field(field: Field) -> None:
        if field.field_name == b"photo":
            photos.add(field.value or b"")
        elif len(field.value or b"") > limits.BODY_BYTES:
            raise TooLarge(f"a field of the form is over the limit of {limits.BODY_BYTES:,} bytes")
        else:
            texts.append(field)

    def on_file(file: File) -> None:
        with closing(file):
            if file.field_name != b"photo":
                raise BadField("a form needs the file `photo`, and takes no other")
            file.file_object.seek(0)
            photos.add(file.file_object.read(), (file.file_name or b"").decode(errors="replace"))

    parameters = parse_options_header(content_type)[1]
    config = {"UPLOAD_DIR": str(body.parent), "MAX_FIELDS": _MOST_FIELDS + limits.FORM_PHOTOS}
    try:
        parser = FormParser(_MULTIPART, on_field, on_file, boundary=parameters.get(b"boundary"), config=config)
        parser.write(body.read_bytes())
        parser.finalize()
    except FormParserError as error:
        if "maximum" in str(error).lower():
            raise TooLarge(str(error)) from None
        raise Malformed("the body is not the form that its Content-Type describes") from None
    # RFC 7578 lets a field of this name give the charset of all others.
    named = [field.value for field in texts if field.field_name == b"_charset_"]
    charset = next(iter(named), None) or parameters.get(b"charset", b"utf-8")
    return [_decoded(field, charset) for field in texts if field.field_name != b"_charset_"]


def _decoded(field: Field, charset_of_form: bytes) -> tuple[str, str]:
    name, value = (field.field_name or b"").decode(errors="replace"), field.value or b""
    charset = parse_options_header(field.content_type)[1].get(b"charset", charset_of_form).decode("latin-1").lower()
    text = _in_charset(value, charset) if _CHARSET.fullmatch(charset) else None
    if text is None:
        raise BadField(f"`{name}` cannot be read as {charset[:20]}; send it as UTF-8, or declare its charset")
    # Some libraries declare ISO-8859-1 whatever they send, and either reading could then be the garbled one.
    if not value.isascii() and _in_charset(value, "utf-8") not in (None, text):
        raise BadField(f"`{name}` is declared as {charset} but looks like UTF-8; send and declare UTF-8")
    return name, text


def _in_charset(value: bytes, charset: str) -> str | None:
    try:
        return value.decode(charset)
    except (LookupError, UnicodeError):
        return None
