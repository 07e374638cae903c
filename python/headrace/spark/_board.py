"""Where a job's tasks and its driver leave each other notes, which Spark has no way to carry.

The driver puts up ``OPEN``, and takes it down to dismiss the tasks.
"""

from __future__ import annotations

import contextlib
import hmac
import http.client
import http.server
import secrets
import socket
import socketserver
import threading
from typing import Protocol

from .. import _native
from .._errors import IoError
from . import _files

OPEN = "open"

_SECONDS_TO_ANSWER = 30


class Board(Protocol):
    """The side that the tasks see. It is pickled. Failures are ``OSError``s."""

    # The seconds between two looks at it.
    interval: float
    # Follows a task's name, if that cannot see it.
    advice: str

    def get(self, name: str) -> bytes | None: ...
    def put(self, name: str, content: bytes) -> None: ...


class StoreBoard:
    """A folder of a store. It serves both sides."""

    def __init__(self, folder: str) -> None:
        self._folder = _files.join(folder, secrets.token_hex(8))
        self._parent = folder
        self.interval = 0.1 if _files.is_local(folder) else 1.0
        self.advice = (
            f"cannot see {self._folder!r}, which the driver has written. The store must be a "
            "place that all executors share, and they need its credentials."
        )
        self.put(OPEN, b"")

    def for_tasks(self) -> Board:
        return self

    def get(self, name: str) -> bytes | None:
        path = _files.join(self._folder, name)
        # The listing makes NFS forget that the file was missing.
        is_local = _files.is_local(path)
        is_there = name in self.names() if is_local else _files.exists(path)
        return _native.read_file(path) if is_there else None

    def put(self, name: str, content: bytes) -> None:
        _files.write(_files.join(self._folder, name), content)

    def names(self) -> list[str]:
        return _files.names_in(self._folder)

    def take(self, name: str) -> bytes:
        content = _native.read_file(path := _files.join(self._folder, name))
        _native.remove_path(path)
        return content

    def close(self) -> None:
        _files.remove_folder(self._folder)
        _files.remove_if_empty(self._parent)


class DriverBoard:
    """A small server in the driver. Its notes hold neither the job's secret nor any pickle."""

    interval = 0.1

    def __init__(self, host: str, bind_address: str) -> None:
        self._notes = notes = {OPEN: b""}
        token = secrets.token_hex(16)

        class Handler(http.server.BaseHTTPRequestHandler):
            timeout = _SECONDS_TO_ANSWER

            def do_GET(self) -> None:
                content = notes.get(self._name() or "")
                self._answer(404 if content is None else 200, content or b"")

            def do_PUT(self) -> None:
                if name := self._name():
                    notes[name] = self.rfile.read(int(self.headers["Content-Length"]))
                self._answer(200 if name else 404, b"")

            def _name(self) -> str | None:
                given, _, name = self.path[1:].partition("/")
                return name if hmac.compare_digest(given.encode(), token.encode()) else None

            def _answer(self, status: int, content: bytes) -> None:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_: object) -> None:
                pass

        class Server(socketserver.ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in bind_address else socket.AF_INET
            daemon_threads = True
            request_queue_size = 1024

        try:
            self._server = Server((bind_address.strip("[]"), 0), Handler)
        except OSError as error:
            raise IoError(
                f"Cannot listen on {bind_address!r} for the tasks: {error}. Pass a store."
            ) from error
        self._remote = _RemoteBoard(host.strip("[]"), self._server.server_address[1], token)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def for_tasks(self) -> Board:
        return self._remote

    def names(self) -> list[str]:
        return sorted(self._notes.copy())

    def take(self, name: str) -> bytes:
        return self._notes.pop(name)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class _RemoteBoard:
    interval = 0.25

    def __init__(self, host: str, port: int, token: str) -> None:
        self._address, self._token = (host, port), token
        self.advice = f"cannot reach the driver at {host}:{port}. Pass a store to meet in."

    def get(self, name: str) -> bytes | None:
        try:
            return self._ask("GET", name, None)
        except ConnectionRefusedError:
            return None

    def put(self, name: str, content: bytes) -> None:
        self._ask("PUT", name, content)

    def _ask(self, method: str, name: str, content: bytes | None) -> bytes | None:
        connection = http.client.HTTPConnection(*self._address, timeout=_SECONDS_TO_ANSWER)
        with contextlib.closing(connection):
            connection.request(method, f"/{self._token}/{name}", content)
            answer = connection.getresponse()
            return answer.read() if answer.status == 200 else None
