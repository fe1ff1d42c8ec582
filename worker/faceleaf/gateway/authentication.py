"""Who sent a request: the key in its header, or the one that its cookie was signed in with."""

import ipaddress
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from faceleaf.errors import FaceleafError, Unavailable
from faceleaf.gateway import limits
from faceleaf.gateway.errors import Forbidden, RateLimited, Unauthorized
from faceleaf.gateway.keys import UNREADABLE, Key, Keyring, digest_of
from faceleaf.gateway.throttles import Threads, TokenBuckets
from faceleaf.settings import is_loopback

COOKIE = "faceleaf_session"
CONSOLE_HEADER = "X-Faceleaf-Console"
KEY_HEADER = "X-API-Key"  # for callers whose Authorization header a proxy takes
_TLS_COOKIE = f"__Host-{COOKIE}"  # the prefix has browsers refuse a cookie of this name from any other host
_LOOPBACK_ORIGIN = re.compile(r"http://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?")


class SignedIn(NamedTuple):
    key: Key
    address: str
    session: str | None = None  # the digest of its cookie


class Authenticator:
    """Admits requests, and limits each key's rate and each address's failures."""

    def __init__(
        self, keyring: Keyring, threads: Threads, rate: float, is_behind_proxy: bool, address_header: str | None
    ) -> None:
        self._keyring, self._threads = keyring, threads
        self._rate, self._is_behind_proxy = rate, is_behind_proxy
        self._address_header = address_header
        self._requests = TokenBuckets(max(1, 2 * rate), rate)
        self._failures = TokenBuckets(limits.FAILURES_AT_ONCE, limits.FAILURES_A_SECOND)
        self._sign_ins = TokenBuckets(limits.SIGN_INS_AT_ONCE, limits.SIGN_INS_A_SECOND)

    async def sender_of(self, request: Request) -> SignedIn:
        address = self._address(request)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if (secret := bearer if scheme.lower() == "bearer" else request.headers.get(KEY_HEADER)) is not None:
            sender = SignedIn(await self._find(self._keyring.key, digest_of(secret.strip()), address), address)
        elif cookie := self._cookie(request):
            refuse_other_sites(request)
            digest = digest_of(cookie)
            sender = SignedIn(await self._find(self._keyring.key_of_session, digest, address), address, digest)
        else:
            other = f", or as `{KEY_HEADER}: KEY` if a proxy needs that header" if scheme else ""
            raise Unauthorized(f"send a key, as `Authorization: Bearer KEY`{other}; `faceleaf key add` makes one")
        if not self._requests.take(sender.key.digest, time.monotonic()):
            raise RateLimited(
                f"a key may send {self._rate:g} requests a second; an array counts as one", 1 / self._rate
            )
        return sender

    def is_still_valid(self, sender: SignedIn) -> bool:
        keyring = self._keyring
        return bool(keyring.key_of_session(sender.session) if sender.session else keyring.key(sender.key.digest))

    async def sign_in(self, request: Request, secret: str) -> tuple[Key, str]:
        """The key, and the value for `set_cookie`."""
        refuse_other_sites(request)
        key = await self._find(self._keyring.key, digest_of(secret.strip()), self._address(request))
        if not self._sign_ins.take(key.digest, time.monotonic()):
            raise RateLimited("this key has signed in too often; wait a moment", 1 / limits.SIGN_INS_A_SECOND)
        return key, await self._threads(lambda: self._keyring.sign_in(key))

    async def sign_out(self, sender: SignedIn) -> None:
        if session := sender.session:
            await self._threads(lambda: self._keyring.sign_out(session))

    def set_cookie(self, request: Request, response: Response, value: str) -> None:
        """An empty value removes it."""
        name, seconds = _TLS_COOKIE if self._is_over_tls(request) else COOKIE, limits.SESSION_SECONDS if value else 0
        response.set_cookie(name, value, seconds, secure=name != COOKIE, httponly=True, samesite="strict")

    async def _find(self, look_up: Callable[[str], Key | None], digest: str, address: str) -> Key:
        """A valid key always works, or one careless program could lock out all that share its address."""
        if key := look_up(digest):
            return key
        if self._failures.has_token(network := _network(address), asked_at := time.monotonic()):
            try:
                await self._threads(lambda: self._keyring.refresh(asked_at))  # it may have been made this moment
            except FaceleafError:  # its words are not for a stranger
                raise Unavailable(UNREADABLE) from None
            if key := look_up(digest):
                return key
        if not self._failures.take(network, time.monotonic()):
            raise RateLimited("too many wrong keys came from this address; wait a moment", 1 / limits.FAILURES_A_SECOND)
        raise Unauthorized("the key is wrong or revoked, or the sign-in has ended")

    def _address(self, request: Request) -> str:
        """A header counts only if it was named, since a proxy that does not write it passes on the caller's own."""
        if self._address_header and (forwarded := request.headers.getlist(self._address_header)):
            last = forwarded[-1].rpartition(",")[2].strip()  # the proxy wrote the last, and the caller any other
            if address := _without_port(last):
                return address
        return request.client.host if request.client else ""

    def _is_over_tls(self, request: Request) -> bool:
        """A proxy may hide its TLS, but a browser's Origin shows it. Safari drops a Secure cookie on plain loopback."""
        origin = request.headers.get("origin", "")
        if request.scope["scheme"] == "https" or origin.startswith("https://"):
            return True
        return self._is_behind_proxy and not _LOOPBACK_ORIGIN.fullmatch(origin)

    def _cookie(self, request: Request) -> str | None:
        """Another host can set the plain cookie, so that counts only where the gateway may have set it."""
        is_proxied = self._is_behind_proxy and not is_loopback(request.url.hostname or "")
        may_be_plain = not is_proxied and request.scope["scheme"] != "https"
        return request.cookies.get(_TLS_COOKIE) or (request.cookies.get(COOKIE) if may_be_plain else None)


def refuse_other_sites(request: Request) -> None:
    """SameSite does not keep out another port or subdomain. No other origin can add a header, as there is no CORS."""
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise Forbidden("a sign-in counts only on the console's own pages")
    if request.method not in ("GET", "HEAD") and CONSOLE_HEADER not in request.headers:
        raise Forbidden(f"signing in, and any change made while signed in, needs the header {CONSOLE_HEADER}")


def _without_port(text: str) -> str | None:
    """Returns the IP address in `1.2.3.4`, `1.2.3.4:80`, `::1` or `[::1]:80`."""
    with_port = re.fullmatch(r"\[(.+)\](?::[0-9]+)?|([0-9.]+):[0-9]+", text)
    try:
        return str(ipaddress.ip_address((with_port[1] or with_port[2] if with_port else text).partition("%")[0]))
    except ValueError:
        return None


def _network(address: str) -> str:
    """One IPv6 host has a whole /64."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
