"""The token and the TLS files of gRPC. They come from the environment, which other users cannot read."""

import codecs
import os
import re
import ssl
from pathlib import Path

import grpc

from rollbook.errors import RollbookError

TOKEN = "ROLLBOOK_TOKEN"
CERT, KEY, CA, NAME = (f"ROLLBOOK_TLS_{part}" for part in ("CERT", "KEY", "CA", "NAME"))
MAKE_A_TOKEN = "`openssl rand -hex 32` makes one"


def read_token() -> str:
    """Empty if there is none. A secret that was made from a file often ends in a newline."""
    token = os.environ.get(TOKEN, "").strip()
    if token and not re.fullmatch(r"[!-~]{16,1024}", token):
        raise RollbookError(f"{TOKEN} must be 16 to 1,024 ASCII characters with no space: {MAKE_A_TOKEN}")
    return token


def server_tls() -> grpc.ServerCredentials | None:
    cert, key = os.environ.get(CERT), os.environ.get(KEY)
    if not (cert or key):
        return None
    if not (cert and key):
        raise RollbookError(f"set both {CERT} and {KEY}, or neither")
    pair = _read(KEY), _read(CERT)
    try:  # gRPC would say only that it cannot bind.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise RollbookError(f"{CERT} and {KEY} must be a PEM certificate and its unencrypted key") from None
    return grpc.ssl_server_credentials([pair])


def client_tls() -> grpc.ChannelCredentials | None:
    """A service that speaks TLS expects it of the others."""
    if not os.environ.get(CA):
        return grpc.ssl_channel_credentials() if os.environ.get(CERT) or os.environ.get(NAME) else None
    roots = _read(CA)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(os.environ[CA])
    except ssl.SSLError:
        raise RollbookError(f"{CA} must be a file of PEM certificates") from None
    return grpc.ssl_channel_credentials(roots)


def _read(variable: str) -> bytes:
    try:
        return Path(os.environ[variable]).read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        # The value is left out, since it may be the key itself.
        raise RollbookError(f"{variable} must be the path of a PEM file: {error.strerror}") from None
