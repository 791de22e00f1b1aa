"""A fake IPFS gateway on loopback that serves small parameter files by CID.

    with FakeGateway() as gateway:
        container.start_with_cuzk(cuzk, **gateway.get_workload_settings())

These attributes may change at any time:

| Attribute | Default | Effect |
|---|---|---|
| `supports_ranges` | True | If False, a Range header is ignored and the status is 200 |
| `sends_length` | True | If False, a 200 response has no Content-Length and ends when the connection closes |
| `retry_after` | None | The Retry-After header of a 429 response |
| `select_fault` | no fault | Maps a `GatewayRequest` to None, an error status, `"drop"`, `"stall"` or `"corrupt"` |

`"drop"` closes the connection halfway through the body, and `"stall"` sends nothing until `resume_responses()`.
A path under `/redirect/` redirects to the same CID under `/ipfs/`.
"""

import contextlib
import functools
import hashlib
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.groth16 import VERIFYING_KEY

PARAMS_BYTES = 250_000


class GatewayRequest(NamedTuple):
    key: str  # such as "porep.params"
    byte_range: range  # of the response
    received_at: float


class GatewayServer(ThreadingHTTPServer):
    request_queue_size = 64


class FakeGateway:
    def __init__(self, files=()):
        sizes = {"porep.params": PARAMS_BYTES, "snap.params": PARAMS_BYTES, "porep.vk": 4708}
        self.files = {key: random.Random(key).randbytes(size) for key, size in sizes.items()}
        self.files |= {"snap.vk": VERIFYING_KEY, **dict(files)}
        self.requests = []
        self.supports_ranges = self.sends_length = True
        self.retry_after = None
        self.select_fault = lambda request: None
        self._digests = {key: hashlib.blake2b(content).digest()[:16].hex() for key, content in self.files.items()}
        self._resumption = threading.Event()
        self._server = GatewayServer(("127.0.0.1", 0), functools.partial(GatewayHandler, self))
        self.url = f"http://127.0.0.1:{self._server.server_port}/ipfs/"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.resume_responses()
        self._server.shutdown()
        self._server.server_close()

    def get_workload_settings(self):
        files = {key: {"cid": f"Qm{digest}", "digest": digest} for key, digest in self._digests.items()}
        return {"params_mirror": self.url, "params_files": files}

    def resume_responses(self):
        self._resumption.set()

    def build_response(self, path, range_header):
        """Return the status, the headers and the body."""
        if path.startswith("/redirect/"):
            return 302, {"Location": path.replace("/redirect/", "/ipfs/")}, b""
        key = next((key for key, digest in self._digests.items() if path == f"/ipfs/Qm{digest}"), None)
        if key is None:
            return 404, {}, b"not found"
        content = memoryview(self.files[key])
        status, headers, byte_range = 200, {}, range(len(content))
        if self.supports_ranges and (match := re.fullmatch(r"bytes=(\d+)-(\d+)", range_header)):
            if not (byte_range := byte_range[int(match[1]) : int(match[2]) + 1]):
                return 416, {"Content-Range": f"bytes */{len(content)}"}, b""
            status, headers = 206, {"Content-Range": f"bytes {byte_range[0]}-{byte_range[-1]}/{len(content)}"}
        if status == 206 or self.sends_length:
            headers["Content-Length"] = len(byte_range)
        body = content[byte_range.start : byte_range.stop]
        self.requests.append(request := GatewayRequest(key, byte_range, time.monotonic()))
        match self.select_fault(request):
            case int(status):
                return status, {"Retry-After": self.retry_after} if status == 429 and self.retry_after else {}, b"error"
            case "drop":
                body = body[: len(body) // 2]
            case "corrupt":
                body = bytes([body[0] ^ 1]) + body[1:]
            case "stall":
                self._resumption.wait()
        return status, headers, body


class GatewayHandler(BaseHTTPRequestHandler):
    def __init__(self, gateway, *arguments):
        self._gateway = gateway
        with contextlib.suppress(ConnectionError):
            super().__init__(*arguments)

    def do_GET(self):
        status, headers, body = self._gateway.build_response(self.path, self.headers.get("Range", ""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@functools.cache
def get_shared_gateway():
    """Return a gateway that runs until this process exits. Tests that inject faults start their own."""
    return FakeGateway()
