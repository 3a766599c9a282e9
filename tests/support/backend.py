"""An HTTP server on plain threads, which counts its connections and can drop them."""

import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.services import HOST


class Handler(BaseHTTPRequestHandler):
    """Answers with the path and the request's body. The path's first part may ask for more."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, (_, what, argument) = self.server, self.path.split("/", 2)
        body = self.path.encode() + self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, extra = 200, ""
        server.paths.append(self.path)
        if what == "held":
            server.gate.wait(20)
        elif what == "large":
            body *= 30_000
        elif what == "login":
            extra = f"Set-Cookie: {argument}=1; Path=/\r\n"
        elif what == "cookies":
            body = self.headers.get("Cookie", "").encode()
        elif what == "enter":
            status, extra = 302, f"Set-Cookie: user={argument}; Path=/\r\nLocation: /cookies/\r\n"
        elif what == "moved":
            status, extra = 302, f"Location: /echo/{argument}\r\n"
        head = f"HTTP/1.1 {status} OK\r\n{extra}Content-Length: {len(body)}\r\n\r\n".encode()
        if what == "split":
            self.wfile.write(head)
            head = b""
            threading.Event().wait(0.0005)
        self.wfile.write(head + body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Backend(ThreadingHTTPServer):
    daemon_threads = False
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__((HOST, 0), Handler)
        self.tls = tls
        self.url = f"http{'s' if tls else ''}://{HOST}:{self.server_address[1]}"
        self.gate = threading.Event()  # Requests for /held/ wait for it.
        self.paths = []
        self.accepted = []
        self.open = set()

    def finish_request(self, request, address):
        self.accepted.append(address)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self.tls:
                request = stack.enter_context(self.tls.wrap_socket(request, server_side=True))
            self.open.add(request)
            stack.callback(self.open.discard, request)
            super().finish_request(request, address)

    def drop_connections(self):
        for each in self.open.copy():
            with contextlib.suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)


@contextlib.contextmanager
def backend(tls=None):
    with Backend(tls) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
            server.gate.set()
            server.drop_connections()
