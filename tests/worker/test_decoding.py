"""The worker's lease client, run by the worker's Python, downloads from a fake manager."""

import json
import subprocess
import zlib
from compression import zstd
from contextlib import closing

import pytest

from tests.support.fake_cuzk import make_prove_request
from tests.support.proof_inputs import make_porep_input
from tests.support.requirements import ROOT
from tests.worker.fakes import PYTHON, FakeServer
from vastfleet.relay.server.encoding import CONTENT_ENCODING, encode_request

CLIENT_SCRIPT = """
import json, sys, zlib
from types import SimpleNamespace

_, package_directory, url, lease_count, *missing_modules = sys.argv
sys.path.append(package_directory)
sys.modules.update(dict.fromkeys(missing_modules))
from worker.http_client import HttpClient
from worker.leases import LeaseClient

messages = []
logs = SimpleNamespace(log_message=messages.append)
client = LeaseClient(SimpleNamespace(manager_http=HttpClient(url, "token"), launch_id="launch", logs=logs))
results = [client.acquire_lease("snap") for _ in range(int(lease_count))]
print(json.dumps([[result and zlib.crc32(result[1]) for result in results], messages]))
"""


class FakeLeaseServer(FakeServer):
    def __init__(self, responses):
        self.responses, self.lease_requests, self.failures = list(responses), [], []
        super().__init__()

    def handle_request(self, path, headers, body):
        if path.endswith("/fail"):
            self.failures.append(json.loads(body)["reason"])
            return 200, {"ok": True}
        self.lease_requests.append((headers["Accept-Encoding"], json.loads(body)["proof_kind"]))
        content, extra_headers = self.responses.pop(0)
        return (
            200,
            content,
            ({"X-Lease": "a", "X-Timeout-S": 60, "Content-Length": len(content)} | extra_headers).items(),
        )


def acquire_leases(responses, *missing_modules):
    """Return the server, the CRC-32 of each acquired request (None if it was rejected), and the worker's log."""
    with closing(FakeLeaseServer(responses)) as server:
        arguments = [ROOT / "src" / "vastfleet", server.url, str(len(responses)), *missing_modules]
        output = subprocess.check_output([PYTHON, "-B", "-c", CLIENT_SCRIPT, *arguments], env={}, timeout=60)
    return server, *json.loads(output)


@pytest.fixture(scope="module")
def prove_request():
    return make_prove_request("porep-1000-1", make_porep_input(partition_count=1))


def test_compressed_request_is_decoded_and_damaged_download_fails_its_lease(prove_request):
    encoded, crc = b"".join(encode_request(prove_request)), zlib.crc32(prove_request)
    headers, middle = {"Content-Encoding": CONTENT_ENCODING, "X-Crc32": crc}, len(encoded) // 2
    damaged_responses = [
        (zstd.compress(b"\0\xff\xff\xff\xff"), headers),
        (encoded[:middle], headers | {"Content-Length": len(encoded)}),
        (encoded[:middle], headers),
        (encoded[:middle] + bytes([encoded[middle] ^ 1]) + encoded[middle + 1 :], headers),
        (zstd.compress(b"\0\0"), headers),
        (b"", headers),
        (prove_request, headers),
        (prove_request[:-1] + b"\xff", {"X-Crc32": crc}),
    ]

    server, checksums, _ = acquire_leases([*damaged_responses, (encoded, headers)])

    assert checksums == [None] * len(damaged_responses) + [crc]
    assert len(server.failures) == len(damaged_responses)
    assert "the decoded request exceeds 268435456 bytes" in server.failures[0]
    assert set(server.lease_requests) == {(CONTENT_ENCODING, "snap")}


@pytest.mark.parametrize(
    ("missing_modules", "expected_encoding", "expected_remedy"),
    [(("compression.zstd", "zstandard"), "identity", "zstandard package"), ((), CONTENT_ENCODING, "upgrade the relay")],
)
def test_uncompressed_requests_are_accepted_and_logged_once(missing_modules, expected_encoding, expected_remedy):
    request = make_prove_request("porep-1000-1")

    server, checksums, (message,) = acquire_leases([(request, {})] * 2, *missing_modules)

    assert checksums == [zlib.crc32(request)] * 2
    assert set(server.lease_requests) == {(expected_encoding, "snap")}
    assert expected_remedy in message
