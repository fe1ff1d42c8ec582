"""A private certificate authority, and a server's certificate from it for the loopback address."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from faceleaf.errors import SetupError
from faceleaf.local.fetch import program
from faceleaf.local.ports import HOST
from faceleaf.local.server import write_private

# Its own configuration, since a system's adds extensions. Python 3.13 checks the key usages and identifiers.
_CONFIGURATION = f"""
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
basicConstraints = critical, CA:FALSE
extendedKeyUsage = serverAuth
subjectAltName = IP:{HOST}, DNS:localhost
authorityKeyIdentifier = keyid
"""
_REQUEST = "req -config openssl.cnf -x509 -days 365 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256"
_COMMANDS = (
    f"{_REQUEST} -extensions authority -subj /CN=faceleaf-local -keyout ca.key -out ca.crt",
    f"{_REQUEST} -extensions server -subj /CN={HOST} -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key",
)


def issue(authority: Path, server: Path) -> None:
    """Writes the authority's certificate, and the server's key with its certificate. The authority's key is dropped."""
    openssl = program("openssl", "openssl=3", at_least=(3,), version_flag="version")
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "openssl.cnf").write_text(_CONFIGURATION)
        for command in _COMMANDS:
            done = subprocess.run([openssl, *command.split()], cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode:
                raise SetupError(f"{openssl} cannot make a certificate: {' '.join(done.stderr.split())}")
        write_private(authority, (folder / "ca.crt").read_text())
        write_private(server, (folder / "server.key").read_text() + (folder / "server.crt").read_text())
