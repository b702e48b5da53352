"""The OpenSSL client. `clients.rs` describes the orders that it takes.

Usage: client.py CONTROL_PORT
"""

import contextlib
import socket
import socketserver
import ssl
import sys
import time


class Cell(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        address, port, version, identity, protocols = self.rfile.readline().decode().split()
        self.server_address = (address, int(port))
        self.context = ssl.create_default_context(cafile="site.pem")
        self.context.minimum_version = ssl.TLSVersion[version.replace(".", "_")]
        self.context.maximum_version = self.context.minimum_version
        self.context.set_alpn_protocols(protocols.split(","))
        if identity != "nobody":
            self.context.load_cert_chain(f"{identity}.pem", f"{identity}.key")
        self.session: ssl.SSLSession | None = None
        for line in self.rfile:
            try:
                answer = self.obey(line.decode().strip())
            except OSError as error:
                answer = f"failed: {error!r}"
            self.wfile.write(f"{answer}\n".encode())

    def obey(self, order: str) -> str:
        if order in ("open", "resume"):
            return self.open(self.session if order == "resume" else None)
        if order == "close":
            self.session = self.tls.session
            # A server need not answer the alert.
            with self.tls, contextlib.suppress(OSError):
                self.tls.unwrap()
            return "closed"
        return self.get(order)

    def open(self, session: ssl.SSLSession | None) -> str:
        plain = socket.create_connection(self.server_address)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.tls: ssl.SSLSocket = self.context.wrap_socket(
            plain, server_hostname="site.test", session=session
        )
        return f"{self.tls.version()} {'resumed' if self.tls.session_reused else 'full'}"

    def get(self, path: str) -> str:
        began = time.monotonic_ns()
        self.tls.sendall(f"GET {path} HTTP/1.1\r\nHost: site.test\r\n\r\n".encode())
        reply = b""
        while b">" not in reply:
            more = self.tls.recv(4096)
            if not more:
                raise ConnectionError("closed")
            reply += more
        return f"{time.monotonic_ns() - began} {reply.decode().split()[-1]}"


socketserver.ThreadingTCPServer.request_queue_size = socket.SOMAXCONN
socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Cell).serve_forever()
