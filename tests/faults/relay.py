"""A relay on loopback in front of an S3 server, which counts the requests and fails some."""

import contextlib
import re
import select
import socket
import socketserver
import struct
import threading
from dataclasses import dataclass, field

REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1\.1\r\n")
REFUSALS = {"busy": ("503 Slow Down", "SlowDown"), "denied": ("403 Forbidden", "AccessDenied")}


@dataclass
class Plan:
    """From request `first` on, `count` of them meet the fault `kind`."""

    kind: str = "none"
    first: int = 0
    count: int = 1
    # The first line of each so far.
    requests: list = field(default_factory=list)
    awaited: str = ""
    is_holding: threading.Event = field(default_factory=threading.Event)
    is_released: threading.Event = field(default_factory=threading.Event)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def next_fault(self, line):
        with self.lock:
            number = len(self.requests)
            self.requests.append(line)
            if self.awaited and re.search(self.awaited, line):
                self.first, self.awaited = number, ""
            return self.kind if self.first <= number < self.first + self.count else "none"

    def hold_again(self, pattern):
        held, self.is_released, self.awaited = self.is_released, threading.Event(), pattern
        self.is_holding.clear()
        held.set()


def refusal(kind, method):
    status, code = REFUSALS[kind]
    body = "" if method == "HEAD" else f"<Error><Code>{code}</Code></Error>"
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"{head}\r\n\r\n{body}".encode()


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.behind) as store:
            for side in (self.request, store):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.fault = "none"
            while self.pass_on(select.select([self.request, store], [], [])[0][0], store):
                pass

    def pass_on(self, source, store):
        """Return whether the connection goes on."""
        if not (data := source.recv(1 << 20)):
            return False
        if source is store:
            return self.answer(data)
        if request := REQUEST.match(data):
            plan, method = self.server.plan, request[1].decode()
            self.fault = plan.next_fault(request[0].decode())
            if self.fault in REFUSALS:
                self.request.sendall(refusal(self.fault, method))
                self.request.shutdown(socket.SHUT_WR)
                while self.request.recv(1 << 20):  # Closing on unread bytes would be a reset.
                    pass
                return False
            if self.fault == "reset":
                self.request.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
                self.request.close()
                return False
            if self.fault == "hold":
                is_released = plan.is_released
                plan.is_holding.set()
                is_released.wait()
        store.sendall(data)
        return True

    def answer(self, data):
        if self.fault == "cut" and not data.startswith(b"HTTP/1.1 100"):
            # The store has done its part. Of the answer, half the body arrives, or nothing.
            head, gap, body = data.partition(b"\r\n\r\n")
            self.request.sendall(head + gap + body[: len(body) // 2] if body else b"")
            return False
        self.request.sendall(data)
        return True


@contextlib.contextmanager
def relay(port, plan):
    """Yield the address that leads to the server on `port`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.behind, server.plan = ("127.0.0.1", port), plan
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            plan.is_released.set()
            server.shutdown()
