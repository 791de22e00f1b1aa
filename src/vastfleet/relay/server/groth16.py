"""Verifies a 32 GiB Snap proof: one Groth16 proof over BLS12-381 for each partition."""

import secrets
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

from py_arkworks_bls12381 import GT, G1Point, G2Point, Scalar

GROUP_ORDER = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
PARTITION_COUNT = 16
PARTITION_BYTES = 192
KEY_BYTES = 1348
_FIRST_SELECTOR = 128  # the first public input is this plus the partition's index


class Commitments(NamedTuple):
    """A sector's public inputs, in the circuit's order. Each is below GROUP_ORDER."""

    comm_r_old: int
    comm_d_new: int
    comm_r_new: int


@dataclass(frozen=True, slots=True)
class VerifyingKey:
    alpha: G1Point
    beta: G2Point
    gamma: G2Point
    delta: G2Point
    input_points: list[G1Point]  # the constant term, then one for each public input


def parse_verifying_key(content: bytes) -> VerifyingKey:
    """Parse bellperson's format, or raise ValueError."""
    if len(content) != KEY_BYTES:
        raise ValueError(f"it has {len(content)} bytes, expected {KEY_BYTES}")
    beta, gamma, delta = (_parse_key_g2(content[offset : offset + 192]) for offset in (192, 384, 672))
    alpha, *input_points = (
        G1Point.from_xy_bytes_be(content[offset : offset + 96]) for offset in (0, *range(868, KEY_BYTES, 96))
    )
    return VerifyingKey(alpha, beta, gamma, delta, input_points)


def verify_snap(key: VerifyingKey, commitments: Commitments, proof: bytes) -> bool:
    """Check the sum of the partitions' equations, each with a secret random weight so that errors cannot cancel.

    The library releases the GIL for the pairings, and its other calls are short, so this can run in a thread.
    """
    if len(proof) != PARTITION_COUNT * PARTITION_BYTES:
        return False
    try:
        partitions = [_parse_partition(bytes(part)) for part in batched(proof, PARTITION_BYTES, strict=True)]
    except ValueError:
        return False
    a_points, b_points, c_points = map(list, zip(*partitions, strict=True))
    weights = [Scalar(1 + secrets.randbits(128)) for _ in partitions]
    total = sum(weights, Scalar(0))
    selector = sum((weight * Scalar(_FIRST_SELECTOR + index) for index, weight in enumerate(weights)), Scalar(0))
    inputs = [total, selector, *(total * Scalar(commitment) for commitment in commitments)]
    return GT.pairing_check(
        [
            *(-(point * weight) for point, weight in zip(a_points, weights, strict=True)),
            key.alpha * total,
            G1Point.multiexp_unchecked(key.input_points, inputs),
            G1Point.multiexp_unchecked(c_points, weights),
        ],
        [*b_points, key.beta, key.gamma, key.delta],
    )


def _parse_partition(content: bytes) -> tuple[G1Point, G2Point, G1Point]:
    """The library checks each point's subgroup, but accepts the point at infinity, which the chain rejects."""
    a, c = G1Point.from_compressed_bytes(content[:48]), G1Point.from_compressed_bytes(content[144:])
    b = G2Point.from_compressed_bytes(content[48:144])
    if G1Point.identity() in (a, c) or b == G2Point.identity():
        raise ValueError("a point is at infinity")
    return a, b, c


def _parse_key_g2(content: bytes) -> G2Point:
    """Each coordinate in the key is c1 then c0, and the library expects the reverse."""
    return G2Point.from_xy_bytes_be(content[48:96] + content[:48] + content[144:] + content[96:144])
