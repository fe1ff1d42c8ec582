"""Sending one alert to one destination: a signed webhook, an MQTT broker, or a chat or phone service by Apprise."""

import logging
import re
import ssl
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import quote, unquote, urlsplit

import apprise
import httpx
import msgspec
import standardwebhooks
from apprise.attachment.memory import AttachMemory
from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from faceleaf.errors import FaceleafError, SetupError
from faceleaf.protocol.alerts import Alert
from faceleaf.settings import Destination, Notification, Webhook, is_loopback
from faceleaf.telemetry.logs import log

_ANSWER_SECONDS = 10
_APPRISE_SECONDS = 30  # some services take a picture in several requests
# These speak of one message. Any other status, such as 401 or 404, would meet the next alert too.
_REFUSING_STATUSES = (400, 409, 413, 422)
_LONGEST_NAME = 100


class NotDelivered(FaceleafError):
    """Its text never quotes an address, which may hold a token."""


class FinalRefusal(NotDelivered):
    """The receiver will never take this alert, but may take the next."""


class Message(NamedTuple):
    gallery: str
    alert: Alert
    picture: bytes | None = None  # a JPEG
    console_url: str | None = None

    @property
    def link(self) -> str | None:
        return self.console_url and f"{self.console_url.rstrip('/')}/#/{self.gallery}/alerts"

    @property
    def title(self) -> str:
        who = self.alert.person or ("A watched face" if self.alert.match else "A stranger")
        camera = self.alert.sighting.camera
        return f"{_inert(who)} was seen" + (f" at {_inert(camera)}" if camera else "")

    @property
    def text(self) -> str:
        """The time is in the gateway's zone."""
        alert, raised_at = self.alert, self.alert.at or int(time.time() * 1000)
        seen = datetime.fromtimestamp(min(alert.sighting.seen_at or raised_at, raised_at) / 1000).astimezone()
        similarity = alert.match and alert.match.similarity
        facts = {
            "Time": f"{seen:%Y-%m-%d %H:%M:%S %Z}",
            "List": alert.watchlist,
            "Rule": alert.rule,
            "Similarity": similarity and f"{similarity:.2f}",
            "Looks more like": alert.nearer and alert.nearer.person,
            "Gallery": self.gallery,
        }
        lines = [f"{name}: {_inert(value)}" for name, value in facts.items() if value]
        return "\n".join([*lines, self.link] if self.link else lines)


class Sender(Protocol):
    def send(self, message: Message) -> None:
        """Returns once the receiver has it, or raises NotDelivered."""


def sender_for(name: str, destination: Destination) -> Sender:
    """Raises SetupError for an address that is unusable or unsafe. It connects to nothing yet."""
    if isinstance(destination, Webhook):
        return _WebhookSender(name, destination)
    assert isinstance(destination, Notification)
    is_mqtt = destination.url.get_secret_value().lower().startswith(("mqtt://", "mqtts://"))
    return (_MqttSender if is_mqtt else _AppriseSender)(name, destination)


class _WebhookSender:
    """Signs as Standard Webhooks specifies. It follows no redirect or proxy, so an alert goes only where it is told."""

    def __init__(self, name: str, webhook: Webhook) -> None:
        self._url, self._signer = webhook.url.get_secret_value(), standardwebhooks.Webhook(webhook.signing_key)
        headers = httpx.Headers({"User-Agent": "faceleaf"})
        headers.update({name: value.get_secret_value() for name, value in webhook.headers.items()})
        self._http = httpx.Client(
            headers=headers, verify=_trusting(name, webhook.ca_file), timeout=_ANSWER_SECONDS, trust_env=False
        )
        if not webhook.secret.get_secret_value().startswith("whsec_"):
            advice = "give a Standard Webhooks library whsec_ and the base64 of that text"
            log.warning("a webhook's secret is plain text", webhook=name, advice=advice)

    def send(self, message: Message) -> None:
        message_id, now = quote(message.alert.alert_id, safe=":"), datetime.now(UTC)
        body = msgspec.json.encode(message.alert)
        headers = {
            "Content-Type": "application/json",
            "Faceleaf-Gallery": message.gallery,
            "Webhook-Id": message_id,
            "Webhook-Timestamp": str(int(now.timestamp())),
            "Webhook-Signature": self._signer.sign(message_id, now, body.decode()),
        }
        try:
            # As a stream, so that the answer's body, which could be endless, is not read.
            with self._http.stream("POST", self._url, content=body, headers=headers) as response:
                status = response.status_code
        except httpx.HTTPError as error:
            raise NotDelivered(_cause_of(error)) from None
        if not response.is_success:
            raise _failure_of(status)


class _MqttSender:
    """Publishes JSON, and waits for the broker's acknowledgement. Apprise would send text alone, with no picture."""

    def __init__(self, name: str, notification: Notification) -> None:
        try:
            self._url = url = urlsplit(notification.url.get_secret_value())
            self._port = url.port or (8883 if url.scheme == "mqtts" else 1883)
        except ValueError:  # its text may quote a password
            raise _bad(name, "url must look like mqtts://user:password@host:port/topic") from None
        self._host, self._topic = url.hostname or "", unquote(url.path.removeprefix("/"))
        if not (self._host and re.fullmatch(r"[^+#\0]+", self._topic)) or url.query or url.fragment:
            raise _bad(name, "url must look like mqtts://user:password@host:port/topic, with no query or wildcard")
        self._tls = _trusting(name, notification.ca_file) if url.scheme == "mqtts" else None
        if not self._tls:
            _check_unencrypted(name, notification, self._host)

    def send(self, message: Message) -> None:
        extras = {field: getattr(message, field) for field in ("gallery", "title", "text", "link", "picture")}
        payload = msgspec.json.encode(msgspec.structs.asdict(message.alert) | extras)
        client = mqtt.Client(CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5, reconnect_on_failure=False)
        if self._url.username:
            client.username_pw_set(unquote(self._url.username), unquote(self._url.password or ""))
        if self._tls:
            client.tls_set_context(self._tls)
        try:
            client.connect(self._host, self._port, keepalive=_ANSWER_SECONDS)
            self._publish(client, payload)
        except OSError as error:
            raise NotDelivered(_cause_of(error)) from None
        finally:
            client.disconnect()

    def _publish(self, client: mqtt.Client, payload: bytes) -> None:
        """Only MQTT 5 tells a publisher that the broker's ACL dropped its message."""
        answers: list[ReasonCode] = []
        client.on_connect = client.on_publish = lambda _client, _data, _which, reason, _more: answers.append(reason)
        deadline = time.monotonic() + _ANSWER_SECONDS

        def wait_until(is_done: Callable[[], bool]) -> None:
            while not is_done():
                if client.socket() is None:
                    raise NotDelivered("the broker closed the connection")
                if time.monotonic() > deadline:
                    raise NotDelivered(f"no answer within {_ANSWER_SECONDS} s")
                client.loop(0.25)
                if answers and answers[-1].is_failure:
                    raise NotDelivered(f"the broker answered: {answers[-1]}")

        # A broker that refuses the connection resets it if more was sent, and its reason is then lost.
        wait_until(client.is_connected)
        wait_until(client.publish(self._topic, payload, qos=1).is_published)


class _AppriseSender:
    def __init__(self, name: str, notification: Notification) -> None:
        # Its log may quote an address. What it says of a failure is read from the result.
        logging.getLogger(apprise.LOGGER_NAME).propagate = False
        asset = apprise.AppriseAsset(app_id="Faceleaf", app_desc="Faceleaf", http_redirects=False)
        service = apprise.Apprise.instantiate(notification.url.get_secret_value(), asset=asset)
        if service is None:
            raise _bad(name, "Apprise cannot use its url; `apprise --dry-run -vv URL` says why")
        if notification.ca_file:
            raise _bad(name, "ca_file is only for MQTT; for other services, set REQUESTS_CA_BUNDLE")
        # A service that has only one scheme chooses its own transport.
        if service.protocol and service.secure_protocol and not service.secure:
            _check_unencrypted(name, notification, service.host)
        self._apprise = apprise.Apprise(service, asset=asset)

    def send(self, message: Message) -> None:
        picture = message.picture and AttachMemory(message.picture, name="face.jpg", mimetype="image/jpeg")
        with self._apprise.notify(
            message.text,
            message.title,
            apprise.NotifyType.WARNING,
            body_format=apprise.NotifyFormat.TEXT,  # so that it is escaped for services that take HTML or Markdown
            attach=picture or None,
            timeout=_APPRISE_SECONDS,
        ) as result:
            if not result:
                raise _failure_in(entry.message for entry in result.logs())


def _failure_in(log_lines: Iterable[str]) -> NotDelivered:
    """Apprise gives a service's HTTP status only in its log."""
    status = re.search(r"error=([1-5][0-9]{2})\b", " ".join(log_lines))
    return _failure_of(int(status[1])) if status else NotDelivered("the service is out of reach, or did not take it")


def _failure_of(status: int) -> NotDelivered:
    return (FinalRefusal if status in _REFUSING_STATUSES else NotDelivered)(f"HTTP {status}")


def _cause_of(error: BaseException) -> str:
    """Returns the system's words for a network error, since the library's own may quote a token."""
    if isinstance(error, httpx.TimeoutException | TimeoutError):
        return f"no answer within {_ANSWER_SECONDS} s"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    deeper = error.__cause__ or error.__context__
    return _cause_of(deeper) if deeper else type(error).__name__


def _inert(text: str) -> str:
    """Makes users' text one short line that mentions nobody: chat services act on @everyone and <!channel>."""
    line = "".join(char if char.isprintable() else " " for char in text[:_LONGEST_NAME])
    return re.sub("([@<])", "\\1\N{ZERO WIDTH SPACE}", line)


def _trusting(name: str, ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise _bad(name, "ca_file must hold a PEM certificate") from None


def _check_unencrypted(name: str, notification: Notification, host: str | None) -> None:
    if not (notification.allow_unencrypted or is_loopback((host or "").strip("[]"))):
        raise _bad(
            name,
            "alerts name people, so beyond loopback url must have the encrypted scheme, such as mqtts or ntfys, "
            "unless allow_unencrypted is set",
        )


def _bad(name: str, cause: str) -> SetupError:
    return SetupError(f"bad setting: the destination {name}: {cause}")
