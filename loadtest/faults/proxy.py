"""A way to a Redis on loopback that can lose the reply of a script which has run."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port: int) -> None:
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.doomed = b""  # the next command that holds these bytes and returns a list loses its reply
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):  # closed
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(self._target) as redis:
            for end in (client, redis):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            marked = threading.Event()
            threading.Thread(target=self._forward, args=(client, redis, marked), daemon=True).start()
            try:
                while reply := redis.recv(2**16):
                    if marked.is_set() and reply.startswith(b"*"):
                        self.doomed = b""
                        break
                    marked.clear()
                    client.sendall(reply)
            finally:
                client.shutdown(socket.SHUT_RDWR)

    def _forward(self, client: socket.socket, redis: socket.socket, marked: threading.Event) -> None:
        with suppress(OSError):
            try:
                while command := client.recv(2**16):
                    if (doomed := self.doomed) and doomed in command:
                        marked.set()
                    redis.sendall(command)
            finally:
                redis.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
