"""The certificates that a user's programs trust, and the variables that name them."""

from __future__ import annotations

import os
import re
import ssl
from contextlib import suppress
from typing import TYPE_CHECKING

import certifi

from activegraph_cli.errors import InvalidError
from activegraph_cli.llm.endpoint import first_set

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

# Each takes the place of a client's own roots. With it are those that the client reads if it is not set.
_REPLACING = {
    "SSL_CERT_FILE": (),
    "CURL_CA_BUNDLE": ("SSL_CERT_FILE",),
    "REQUESTS_CA_BUNDLE": ("CURL_CA_BUNDLE", "SSL_CERT_FILE"),
    "AWS_CA_BUNDLE": ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"),
    "PIP_CERT": ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"),
    "GIT_SSL_CAINFO": ("SSL_CERT_FILE",),
    "CARGO_HTTP_CAINFO": ("SSL_CERT_FILE",),
    "NIX_SSL_CERT_FILE": ("SSL_CERT_FILE",),
    "HTTPLIB2_CA_CERTS": ("SSL_CERT_FILE",),
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": ("SSL_CERT_FILE",),
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE": ("SSL_CERT_FILE",),
}
_ADDING = ("NODE_EXTRA_CA_CERTS", "DENO_CERT", "CODEX_CA_CERTIFICATE")
# A file may hold a private key too, which must not be copied.
_CERTIFICATE = re.compile(rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[^-]+-----END (?:TRUSTED )?CERTIFICATE-----")
_MAX_FILE_BYTES = 16 << 20


def write_bundles(environment: Mapping[str, str], added: bytes, folder: str) -> dict[str, str]:
    """Write what each client trusts, with one more certificate. Returns the variables that name these files."""
    files: dict[tuple[str, ...], str] = {}
    variables = {}
    for variable, sources in _sources_in(environment).items():
        if sources not in files:
            files[sources] = os.path.join(folder, f"trusted-{len(files)}.pem")
            with open(files[sources], "xb") as file:
                file.write(b"\n".join([*_certificates_in(sources), added]))
        variables[variable] = files[sources]
    return variables | {"SYSTEM_WGETRC": _settings_for_wget(environment, variables["SSL_CERT_FILE"], folder)}


def _settings_for_wget(environment: Mapping[str, str], bundle: str, folder: str) -> str:
    """Write the system's settings with the bundle added, since wget with GnuTLS reads no variable for it."""
    settings = b""
    with suppress(OSError), open(environment.get("SYSTEM_WGETRC") or "/etc/wgetrc", "rb") as usual:
        settings = usual.read(_MAX_FILE_BYTES)
    with open(path := os.path.join(folder, "wgetrc"), "xb") as file:
        file.write(settings + b"\nca_certificate = " + os.fsencode(bundle) + b"\n")
    return path


def users_trust(environment: Mapping[str, str]) -> ssl.SSLContext:
    """The context that verifies a server. Nothing says which client a request is from, so any client's roots count."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as curl has it
    paths = dict.fromkeys(path for sources in _sources_in(environment).values() for path in sources)
    for certificate in _certificates_in(paths):
        with suppress(ssl.SSLError, UnicodeDecodeError):  # a client would do without a broken one too
            context.load_verify_locations(cadata=certificate.decode("ascii"))
    return context


def _sources_in(environment: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """For each variable, the files and folders whose certificates its clients trust now."""
    folders = tuple(filter(None, environment.get("SSL_CERT_DIR", "").split(os.pathsep)))
    usual = (ssl.get_default_verify_paths().openssl_cafile, certifi.where(), *folders)
    sources: dict[str, tuple[str, ...]] = {}
    for variable, others in _REPLACING.items():
        given = first_set(environment, variable, *others)
        sources[variable] = (environment[given],) if given else usual
    for variable in _ADDING:
        sources[variable] = (environment[variable],) if first_set(environment, variable) else ()
    return sources | ({"SSL_CERT_FILE": (*sources["SSL_CERT_FILE"], *folders)} if folders else {})


def _certificates_in(paths: Iterable[str]) -> list[bytes]:
    """Those of some files and folders, each once. A path that is not there has none."""
    found: dict[bytes, bytes] = {}
    for path in paths:
        try:
            files = [entry.path for entry in os.scandir(path)] if os.path.isdir(path) else [path]
            for name in filter(os.path.isfile, files):
                with suppress(PermissionError), open(name, "rb") as file:
                    found |= {b"".join(pem.split()): pem for pem in _CERTIFICATE.findall(file.read(_MAX_FILE_BYTES))}
        except OSError as fault:
            raise InvalidError(f"cannot read the certificates in {path}: {fault.strerror}") from None
    return list(found.values())
