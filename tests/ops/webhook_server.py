"""A fake chat service or watchdog on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cr3t-webhook-key"


class WebhookRecorder(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.messages, self.ping_count, self.attempt_count, self.status = [], 0, 0, 200
        self.can_respond = threading.Event()  # a POST blocks until this is set
        self.can_respond.set()

    def get_url(self, scheme="json"):
        return f"{scheme}://127.0.0.1:{self.server_port}/{SECRET}"

    @property
    def bodies(self):
        return [message["message"] for message in self.messages]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message, status = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server.status
        self.server.attempt_count += 1
        self.server.can_respond.wait()
        if status == 200:
            self.server.messages.append(message)
        self._send_status(status)

    def do_GET(self):
        self.server.ping_count += SECRET in self.path
        self._send_status(self.server.status)

    def _send_status(self, status):
        self.send_response(status, f"no hook at {self.path}")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def run_webhook_server():
    with WebhookRecorder() as webhook:
        threading.Thread(target=webhook.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield webhook
        finally:
            webhook.can_respond.set()
            webhook.shutdown()
