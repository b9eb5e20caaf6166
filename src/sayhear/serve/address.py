"""The socket that a server listens on, and who is let in there."""

from __future__ import annotations

import errno
import ipaddress
import re
import socket
from collections.abc import Sequence

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.serve.settings import KEY_VARIABLE, Access

_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*://(?:[\w.-]+|\[[0-9a-f:.]+\]))(:\d+)?/?", re.ASCII)
_USUAL_PORTS = {"http": ":80", "https": ":443"}


def resolve(host: str) -> str:
    """The IP address of a name, and of several the first of IPv4."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise SayhearError(f"--host: '{host}' is no known address; give one such as 127.0.0.1 or 0.0.0.0") from None
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def listen(address: str, port: int) -> socket.socket:
    """Clients that come before the server runs are kept waiting."""
    if not 0 <= port <= 65535:
        raise SayhearError(f"--port: is {port}; give 1 to 65535, or 0 for any free port")
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, backlog=1024)
    except OSError as error:
        problems = {
            errno.EADDRINUSE: f"--port: {port} is in use on {address}; stop what uses it, or give another",
            errno.EACCES: f"--port: {port} needs more rights; give one above 1023",
            errno.EADDRNOTAVAIL: f"--host: {address} is not this machine's; give one of its addresses, or 0.0.0.0",
        }
        raise SayhearError(problems.get(error.errno or 0, f"cannot listen on {address}: {error.strerror}")) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    """One that works on this machine, also where it listens on every address."""
    address, port = listener.getsockname()[:2]
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def _origin(given: str) -> str:
    """As a browser sends it."""
    if not (match := _ORIGIN.fullmatch(given.lower())):
        raise SayhearError(f"--allow-origin: '{given}' is no origin; give one such as https://app.example.com")
    port = match[2] or ""
    return match[1] + ("" if port == _USUAL_PORTS.get(match[1].partition(":")[0]) else port)


def access_for(
    host: str, address: str, key: str | None, keyless: bool, hosts: Sequence[str], origins: Sequence[str]
) -> Access:
    """`keyless` is consent to serve other machines without a key."""
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise SayhearError(f"the API key (--api-key or {KEY_VARIABLE}) must be ASCII without spaces, and not empty")
    if key and keyless:
        raise SayhearError(f"--no-api-key is given, and so is a key (--api-key or {KEY_VARIABLE}); leave one out")
    for name in hosts:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise SayhearError(f"--allow-host: '{name}' is no host name; give one such as speech.example.com")
    public = not ipaddress.ip_address(address).is_loopback
    if public and not key:
        risk = f"anyone who can reach {host} can use the server"
        if not keyless:
            raise SayhearError(f"--host: {risk}; set {KEY_VARIABLE} or --api-key, or accept that with --no-api-key")
        console.warn(f"there is no API key, so {risk}")
    names = None if public and key and not hosts else frozenset(name.lower() for name in (host, *hosts))
    return Access(key, names, frozenset(map(_origin, origins)))
