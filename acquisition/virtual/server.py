"""A twin's TCP server. Unlike socketserver's, it stops at once, without a polling interval."""

import selectors
import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Thread


class Server:
    """Calls `talk` in a new thread for each connection. Closing it closes `listener` too."""

    def __init__(self, listener: socket.socket, talk: Callable[[socket.socket], None]) -> None:
        self._listener, self._talk = listener, talk
        self.host, self.port = listener.getsockname()
        self._peers: dict[socket.socket, Thread] = {}
        self._closing, self._closer = socket.socketpair()  # wakes the acceptor
        self._acceptor = Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        with self._listener, self._closing, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._closing, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                with suppress(ConnectionError):
                    connection, _ = self._listener.accept()
                    thread = Thread(target=self._attend, args=(connection,), daemon=True)
                    self._peers[connection] = thread
                    thread.start()

    def _attend(self, connection: socket.socket) -> None:
        with suppress(OSError), connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._talk(connection)
        del self._peers[connection]

    def close(self) -> None:
        self._closer.close()
        self._acceptor.join()
        for connection, thread in self._peers.copy().items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()
