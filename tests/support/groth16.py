"""A synthetic Snap verifying key, and valid proofs for any commitments, computed from the key's secret scalars."""

import hashlib
from functools import lru_cache

from py_arkworks_bls12381 import G1Point, G2Point, Scalar

PARTITION_COUNT = 16


def _derive_scalar(seed: bytes) -> Scalar:
    return Scalar.from_le_bytes_mod_order(hashlib.blake2b(seed).digest())


def _encode_g1(scalar: Scalar) -> bytes:
    return (G1Point() * scalar).to_xy_bytes_be()


def _encode_g2(scalar: Scalar) -> bytes:
    """The library writes c0 before c1 in each coordinate, and bellperson writes c1 first."""
    encoded = (G2Point() * scalar).to_xy_bytes_be()
    return encoded[48:96] + encoded[:48] + encoded[144:] + encoded[96:144]


_ALPHA, _BETA, _GAMMA, _DELTA, *_INPUT_SCALARS = (_derive_scalar(bytes([index])) for index in range(9))

VERIFYING_KEY = b"".join(
    [
        _encode_g1(_ALPHA),
        _encode_g1(_BETA),
        _encode_g2(_BETA),
        _encode_g2(_GAMMA),
        _encode_g1(_DELTA),
        _encode_g2(_DELTA),
        len(_INPUT_SCALARS).to_bytes(4),
        *map(_encode_g1, _INPUT_SCALARS),
    ]
)


@lru_cache
def _get_a_and_b(partition: int) -> tuple[Scalar, bytes]:
    """Return the product of the scalars of A and B, and their encoding. All proofs share them, to save CPU."""
    a, b = _derive_scalar(b"a%d" % partition), _derive_scalar(b"b%d" % partition)
    return a * b, (G1Point() * a).to_compressed_bytes() + (G2Point() * b).to_compressed_bytes()


@lru_cache(maxsize=1024)
def prove_snap(comm_r_old: bytes, comm_d_new: bytes, comm_r_new: bytes) -> bytes:
    """Each commitment has 32 bytes, little-endian, and is below the group order (a last byte under 0x73 suffices)."""
    commitments = [Scalar.from_le_bytes(commitment) for commitment in (comm_r_old, comm_d_new, comm_r_new)]
    proof = b""
    for partition in range(PARTITION_COUNT):
        inputs = [Scalar(1), Scalar(128 + partition), *commitments]
        combination = sum((x * scalar for x, scalar in zip(inputs, _INPUT_SCALARS, strict=True)), Scalar(0))
        product, a_and_b = _get_a_and_b(partition)
        c = (product - _ALPHA * _BETA - combination * _GAMMA) / _DELTA
        proof += a_and_b + (G1Point() * c).to_compressed_bytes()
    return proof
