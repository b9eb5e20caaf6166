"""Mail about a run, through a server that the user names. Whatever goes wrong with it is only a warning."""

from __future__ import annotations

import smtplib
import socket
import ssl
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid
from urllib.parse import unquote, urlsplit

from sayhear.base import console

SERVER_VARIABLE = "SAYHEAR_SMTP"
_TIMEOUT_SECONDS = 10
_PORTS = {"smtp": 25, "smtps": 465}


class Mailer:
    def __init__(self, addresses: str, server: str) -> None:
        """`server` is smtp://[USER:PASSWORD@]HOST[:PORT], or the same with smtps. The first address also sends."""
        self._addresses, self._server = addresses, server if "://" in server else f"smtp://{server}"
        self._troubles: set[str] = set()

    def _deliver(self, subject: str, text: str) -> None:
        url, recipients = urlsplit(self._server), [address for _, address in getaddresses([self._addresses])]
        if url.scheme not in _PORTS or not url.hostname:
            raise ValueError("the server should be given as smtp://HOST:PORT or smtps://HOST:PORT")
        user, name = unquote(url.username or ""), socket.gethostname()
        message = EmailMessage()
        message["From"], message["To"] = user if "@" in user else recipients[0], ", ".join(recipients)
        message["Subject"] = " ".join(console.printable(subject).split())
        message["Date"], message["Message-ID"] = formatdate(localtime=True), make_msgid(domain=name)
        message.set_content(console.printable(text))
        place = url.hostname, url.port or _PORTS[url.scheme], name
        if url.scheme == "smtps":
            client: smtplib.SMTP = smtplib.SMTP_SSL(
                *place, timeout=_TIMEOUT_SECONDS, context=ssl.create_default_context()
            )
        else:
            client = smtplib.SMTP(*place, timeout=_TIMEOUT_SECONDS)
        with client:
            if user and url.scheme == "smtp":  # a password never travels in the clear
                client.starttls(context=ssl.create_default_context())
            if user:
                client.login(user, unquote(url.password or ""))
            client.send_message(message)

    def send(self, subject: str, text: str) -> None:
        try:
            self._deliver(subject, text)
        except Exception as error:  # the libraries raise many kinds, and none may end a run
            if (trouble := str(error) or type(error).__name__) not in self._troubles:
                self._troubles.add(trouble)
                console.warn(f"no mail could be sent to {self._addresses} ({trouble}); check --reporting.smtp")
