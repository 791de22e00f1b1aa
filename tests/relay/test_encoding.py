"""Requests are compressed once, in the spool, and every worker gets their exact bytes."""

import base64
import zlib
from compression import zstd
from random import Random

import pytest

from tests.relay.harness import create_relay_deployment, make_prove_response, start_relay, wait_for_workers
from tests.support.fake_cuzk import make_prove_request
from tests.support.proof_inputs import make_porep_input
from vastfleet.relay.server.encoding import BLOCK_BYTES, CONTENT_ENCODING, is_encoding_accepted
from vastfleet.relay.server.spool import open_spool
from vastfleet.worker.decoding import decode_request

BASE64 = base64.b64encode(Random(0).randbytes(BLOCK_BYTES))


async def read_chunks(spool, name, *, is_encoded):
    return [chunk async for chunk in spool.read_chunks(name, is_encoded=is_encoded)]


@pytest.mark.parametrize(
    "phase1_output",
    [
        pytest.param(BASE64 + b'"}', id="base64"),
        pytest.param(BASE64[:-5], id="unterminated"),
        pytest.param(b'"}', id="empty"),
        pytest.param(b'QR==QUJD"}', id="nonzero padding bits"),
        pytest.param(b'QUJD====QUJD"}', id="excess padding"),
        pytest.param(BASE64[:76] + b"\r\n\r\n" + BASE64[76:] + b'"}', id="line breaks"),
        pytest.param(BASE64.replace(b"/", rb"\/") + b'"}', id="escapes"),
        pytest.param(Random(1).randbytes(3 * BLOCK_BYTES), id="binary"),
    ],
)
async def test_relay_and_worker_restore_exact_bytes(phase1_output, tmp_path):
    request = make_prove_request("porep-1-1", b'{"Phase1Out":"' + phase1_output)
    with open_spool(tmp_path, 10**7) as spool:
        await spool.store_request("call", request)
        encoded = b"".join(await read_chunks(spool, "call", is_encoded=True))
        decoded_chunks = await read_chunks(spool, "call", is_encoded=False)

    assert decode_request(encoded, zstd, len(request)) == request == b"".join(decoded_chunks)
    assert max(map(len, decoded_chunks)) <= BLOCK_BYTES


@pytest.mark.parametrize(
    ("header", "is_accepted"),
    [(f"gzip, {CONTENT_ENCODING}", True), ("gzip, zstd", False), ("*", False), (f"{CONTENT_ENCODING};q=0", False)],
)
def test_encoding_must_be_accepted_by_name(header, is_accepted):
    assert is_encoding_accepted({"accept-encoding": header}) is is_accepted


def test_porep_is_spooled_and_sent_in_under_8_mb_unless_worker_does_not_accept_encoding(tmp_path):
    vanilla = make_porep_input()
    assert 50e6 < len(vanilla) < 52e6
    first, second = (make_prove_request(f"porep-1000-{sector}", vanilla, sector=sector) for sector in (1, 2))
    sections = {"demand": {"target_proofs_hr": 30}, "timeouts": {"heartbeat": "10m"}}
    with create_relay_deployment(tmp_path, relay={"spool_gb": 0.008}, **sections) as deployment:
        start_relay(deployment), deployment.start_manager()
        worker = wait_for_workers(deployment, 1)[0].start()

        def download_request(request, encoding):
            call = deployment.prove.future(request)
            worker.http.headers["Accept-Encoding"] = encoding
            response = worker.post_json("/work/lease")
            assert int(response.headers["x-crc32"]) == zlib.crc32(request)
            worker.submit_result(response.headers["x-lease"], make_prove_response(request))
            assert call.result(30) == make_prove_response(request)
            return response.headers.get("content-encoding"), response.content

        encoding, body = download_request(first, CONTENT_ENCODING)
        assert (encoding, len(body) < 8e6) == (CONTENT_ENCODING, True)
        assert zlib.crc32(decode_request(body, zstd, len(first))) == zlib.crc32(first)

        encoding, body = download_request(second, "identity")
        assert (encoding, zlib.crc32(body)) == (None, zlib.crc32(second))
