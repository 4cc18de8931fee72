"""Somewhere for webhooks to go."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def receiving(refusals=0):
    """Gives a URL, and the list of bodies and headers that arrive. The first `refusals` get a 500."""
    deliveries = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            delivery = self.rfile.read(int(self.headers["content-length"])), dict(self.headers)
            deliveries.append(delivery)
            self.send_response(500 if any(delivery is one for one in deliveries[:refusals]) else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}/hook", deliveries
        listener.shutdown()
