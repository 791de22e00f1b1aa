"""The rehearsal's `cuzk --config FILE`. It answers only the request whose id is in REHEARSAL_REQUEST_ID."""

import hashlib
import json
import os
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc

from vastfleet.relay.server import protobuf

STATUS = {"allocations": {"pce": [{"circuit_id": "porep-32g"}]}}


def compute_fake_proof(request: bytes) -> bytes:
    """It has a PoRep proof's length, and depends on every byte of `request`."""
    digest = hashlib.sha256(request).digest()
    return digest * (protobuf.PROOF_BYTES["porep"] // len(digest))


def build_response(request: bytes, request_id: str) -> bytes:
    job = protobuf.parse_job(request)
    if job.request_id != request_id:
        return protobuf.encode_failure(job, "this is the fake prover of `vastfleet rehearse`")
    return protobuf.encode_proof(job, compute_fake_proof(request))


class StatusHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(STATUS).encode())


def main() -> None:
    addresses, request_id = tomllib.loads(Path(sys.argv[2]).read_text())["daemon"], os.environ["REHEARSAL_REQUEST_ID"]
    prove: grpc.RpcMethodHandler[bytes, bytes]
    prove = grpc.unary_unary_rpc_method_handler(lambda request, _: build_response(request, request_id))
    handler = grpc.method_handlers_generic_handler("cuzk.v1.ProvingEngine", {"Prove": prove})
    server = grpc.server(ThreadPoolExecutor(1), [handler], options=[("grpc.so_reuseport", 0)])
    server.add_insecure_port(addresses["listen"])
    server.start()
    host, port = addresses["status_listen"].split(":")
    HTTPServer((host, int(port)), StatusHandler).serve_forever()


if __name__ == "__main__":
    main()
