"""The Snap verifier, with the synthetic key."""

import pytest
from py_arkworks_bls12381 import G1Point, G2Point, Scalar

from tests.support.fake_cuzk import SNAP, compute_expected_proof, make_prove_request
from tests.support.groth16 import VERIFYING_KEY
from vastfleet.relay.server import mainnet_snap
from vastfleet.relay.server.groth16 import GROUP_ORDER, Commitments, parse_verifying_key, verify_snap
from vastfleet.relay.server.protobuf import parse_job

KEY = parse_verifying_key(VERIFYING_KEY)
REQUEST = make_prove_request("snap-1000-1", kind=SNAP)
COMMITMENTS, PROOF = parse_job(REQUEST).commitments, compute_expected_proof(REQUEST)


def overwrite_bytes(proof, offset, content):
    return proof[:offset] + content + proof[offset + len(content) :]


def add_to_point(proof, offset, addend):
    point = G1Point.from_compressed_bytes(proof[offset : offset + 48])
    return overwrite_bytes(proof, offset, (point + addend).to_compressed_bytes())


def test_proof_is_valid_only_for_its_commitments_in_order():
    comm_r_old, comm_d_new, comm_r_new = COMMITMENTS
    assert verify_snap(KEY, COMMITMENTS, PROOF)
    assert not verify_snap(KEY, Commitments(comm_r_old, comm_r_new, comm_d_new), PROOF)


INVALID_PROOFS = {
    "one byte": PROOF[:1],
    "missing partition": PROOF[:-192],
    "extra partition": PROOF + PROOF[:192],
    "swapped partitions": PROOF[192:384] + PROOF[:192] + PROOF[384:],
    "other sector": compute_expected_proof(make_prove_request("snap-1000-2", kind=SNAP, sector=2)),
    "errors that cancel without weights": add_to_point(add_to_point(PROOF, 144, G1Point()), 336, -G1Point()),
}


@pytest.mark.parametrize("name", INVALID_PROOFS)
def test_invalid_proof_is_rejected(name):
    assert not verify_snap(KEY, COMMITMENTS, INVALID_PROOFS[name])


@pytest.mark.parametrize("offset", [0, 47, 48, 143, 144, 3071])
def test_flipped_bit_is_rejected(offset):
    for mask in (0x80, 0x40, 0x20, 0x01):  # the first three are a point's flags
        assert not verify_snap(KEY, COMMITMENTS, overwrite_bytes(PROOF, offset, bytes([PROOF[offset] ^ mask])))


def test_point_at_infinity_is_rejected_even_if_equation_holds():
    """Under this key, the equation holds if A = alpha, B = beta and C = -L, or if L is added to A and C is infinity."""
    g1, g2 = G1Point(), G2Point()
    key = type(KEY)(alpha=g1, beta=g2, gamma=g2, delta=g2, input_points=[g1, *[G1Point.identity()] * 4])

    def build_proof(a, c):
        return b"".join(point.to_compressed_bytes() for point in (a, g2, c)) * 16

    assert verify_snap(key, COMMITMENTS, build_proof(g1, -g1))
    assert not verify_snap(key, COMMITMENTS, build_proof(g1 * Scalar(2), G1Point.identity()))
    assert not verify_snap(key, COMMITMENTS, build_proof(G1Point.identity(), -g1 * Scalar(2)))


def test_mainnet_proof_consists_of_valid_points():
    assert len(mainnet_snap.PROOF) == 3072
    assert max(mainnet_snap.COMMITMENTS) < GROUP_ORDER == int(-Scalar(1)) + 1
    for offset in range(0, 3072, 192):
        assert G1Point.from_compressed_bytes(mainnet_snap.PROOF[offset : offset + 48]).is_in_subgroup()
        assert G2Point.from_compressed_bytes(mainnet_snap.PROOF[offset + 48 : offset + 144]).is_in_subgroup()
        assert G1Point.from_compressed_bytes(mainnet_snap.PROOF[offset + 144 : offset + 192]).is_in_subgroup()
