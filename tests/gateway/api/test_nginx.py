"""Gateways behind a real nginx with TLS: the file in ops/, and the ways in which others set it up."""

import grp
import os
import pwd
import socket
import ssl
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest

from faceleaf.local import Child, free_port, program
from tests.gateway.api.calls import new_person, raise_alert
from tests.gateway.harness import STREAM, GatewayProcess, add_key
from tests.harness import wait_for
from tests.ops.programs import OPS
from tests.security.locked import Certificates

CONSOLE = {"X-Faceleaf-Console": "1"}
FORGED = {"X-Forwarded-For": "203.0.113.7"}
BASIC = "guard", "password"


@pytest.fixture(scope="module")
def nginx(gallery, other, tmp_path_factory):
    """`shipped` is the file in ops/. `bare` has only a proxy_pass, and `basic` asks for a password besides."""
    folder = tmp_path_factory.mktemp("nginx")
    certificates, ports = Certificates(folder), {name: free_port() for name in ("shipped", "bare", "basic")}
    (folder / "passwords").write_text("{}:{{PLAIN}}{}\n".format(*BASIC))
    shipped = (OPS / "nginx/faceleaf.conf").read_text()
    for old, new in {
        "listen 443": f"listen 127.0.0.1:{ports['shipped']}",
        "/etc/ssl/faceleaf/gateway.crt": certificates.server,
        "/etc/ssl/faceleaf/gateway.key": certificates.server,
        "/var/log/nginx": folder,
        "http://127.0.0.1:8464": other.url,
    }.items():
        assert old in shipped
        shipped = shipped.replace(old, str(new))
    temporary = (f"{kind}_temp_path {folder / kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    user, group = pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name
    with GatewayProcess(gallery, "--behind-proxy") as trusting_no_header:
        passing = f"location / {{ proxy_pass {trusting_no_header.url}; }}"
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; user {user} {group}; pid {folder / "pid"}; events {{}}
            http {{
                access_log off; {" ".join(temporary)}
                ssl_certificate {certificates.server}; ssl_certificate_key {certificates.server};
                {shipped}
                server {{ listen 127.0.0.1:{ports["bare"]} ssl; {passing} }}
                server {{
                    listen 127.0.0.1:{ports["basic"]} ssl; {passing}
                    auth_basic doors; auth_basic_user_file {folder / "passwords"};
                }}
            }}
        """)
        with Child([program("nginx"), "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]) as server:

            def is_listening():
                assert server.poll() is None
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", ports["basic"])):
                    return True

            def client(name, key=None, **options):
                return httpx.Client(
                    base_url=f"https://127.0.0.1:{ports[name]}/v1/",
                    headers={"Authorization": f"Bearer {key.secret}"} if key else {},
                    verify=ssl.create_default_context(cafile=certificates.authority),
                    trust_env=False,
                    timeout=120,
                    **options,
                )

            wait_for(is_listening)
            yield SimpleNamespace(client=client, log=folder / "faceleaf.access.log")


@pytest.mark.parametrize("name", ["shipped", "bare"])
def test_the_cookie_is_secure_and_a_forged_address_is_not_audited(nginx, api, key, gallery, name):
    own = add_key(gallery, "manage")
    with nginx.client(name) as browser:
        cookie = browser.post("session", json={"key": own.secret}, headers=CONSOLE).headers["set-cookie"]
        assert cookie.startswith("__Host-") and "Secure" in cookie
        assert browser.get(f"galleries/{gallery.name}/people", headers=FORGED).status_code == 200
    assert [each["address"] for each in api.get("audit", key.manage)["records"] if each["key"] == own.name] == [
        "127.0.0.1"
    ]


def test_the_shipped_file_passes_large_bodies_and_live_alerts_and_logs_no_name(nginx, api, key, gallery):
    face, path = new_person(api, key, tags={"watchlist": "proxied"}), f"galleries/{gallery.name}"
    with nginx.client("shipped", key.manage) as caller:
        assert caller.post(f"{path}/events", content=b" " * 2**21).json()["error"]["code"] == "too_large"
        assert caller.get(f"{path}/person", params={"name": "Hush"}).status_code == 404
        with caller.stream("GET", f"{path}/alerts?watchlist=proxied", headers=STREAM) as stream:
            alert = raise_alert(api, key, face)
            assert any(alert["alert_id"] in line for line in stream.iter_lines())
    assert "/person 404" in nginx.log.read_text() and "Hush" not in nginx.log.read_text()


def test_a_proxy_may_ask_for_basic_authentication(nginx, key):
    with nginx.client("basic", auth=BASIC) as caller:
        assert "X-API-Key" in caller.get("session").json()["error"]["message"]
        assert caller.get("session", headers={"X-API-Key": key.search.secret}).json()["key"] == key.search.name
        caller.post("session", json={"key": key.monitor.secret}, headers=CONSOLE)
        assert caller.get("session").json()["key"] == key.monitor.name
