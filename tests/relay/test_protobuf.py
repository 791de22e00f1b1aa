from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fake_cuzk import COMM_D_NEW, POREP, SNAP, decode_message, encode_message, make_prove_request
from vastfleet.common.errors import InvalidInputError
from vastfleet.relay.server.groth16 import GROUP_ORDER
from vastfleet.relay.server.protobuf import find_response_error, parse_job

IDS = st.integers(0, 2**63 - 1)


@given(IDS, IDS, st.binary(max_size=500))
def test_parser_skips_unknown_fields(miner, sector, vanilla):
    fixed_width = b"\x11" + bytes(8) + b"\x1d" + bytes(4)
    job = parse_job(fixed_width + make_prove_request("snap-1-2", vanilla, SNAP, miner, sector))
    assert (job.request_id, job.kind, job.miner, job.sector) == ("snap-1-2", "snap", miner, sector)


@given(st.binary(max_size=60))
def test_random_bytes_are_rejected_without_crash(content):
    with suppress(InvalidInputError):
        parse_job(content)
    assert find_response_error(content, parse_job(make_prove_request("porep-1-1")))


def test_truncated_request_is_rejected():
    with pytest.raises(InvalidInputError, match="not a valid cuzk protobuf message"):
        parse_job(make_prove_request("porep-1-1")[:-1])


@pytest.mark.parametrize(("kind", "expected"), [(POREP, [3, 8, 13]), (SNAP, [3])])
def test_only_32_gib_proof_types_are_accepted(kind, expected):
    accepted = []
    for registered_proof in range(25):
        with suppress(InvalidInputError):
            parse_job(make_prove_request("ps-snap-1-2-3", kind=kind, registered_proof=registered_proof))
            accepted.append(registered_proof)
    assert accepted == expected


@pytest.mark.parametrize(
    ("kind", "registered_proof", "message"),
    [(POREP, 14, "for 64 GiB"), (SNAP, 4, "for 64 GiB"), (POREP, 0, "for 2 KiB"), (POREP, 18, "unsupported porep")],
)
def test_rejection_names_sector_size(kind, registered_proof, message):
    with pytest.raises(InvalidInputError, match=message):
        parse_job(make_prove_request("request-1", kind=kind, registered_proof=registered_proof))


@pytest.mark.parametrize("commitment", [b"", bytes(31), bytes(33), GROUP_ORDER.to_bytes(32, "little")])
def test_snap_with_invalid_commitment_is_rejected(commitment):
    fields = decode_message(decode_message(make_prove_request("snap-1-1", kind=SNAP))[1])
    with pytest.raises(InvalidInputError, match="comm_d_new must be 32 little-endian bytes"):
        parse_job(encode_message({1: encode_message(fields | {COMM_D_NEW: commitment})}))
