"""The `curio` commands of the first page. Its files are in the directory FAKE_CURIO_DIRECTORY."""

import os
import signal
import sys
import tomllib
from pathlib import Path

lazy import grpc

DIRECTORY = Path(os.environ["FAKE_CURIO_DIRECTORY"])


def request_proof(layer):
    """Make one attempt, so that any failure leaves no response."""
    address = tomllib.loads((DIRECTORY / f"{layer}.layer").read_text())["Cuzk"]["Address"]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        response = channel.unary_unary("/cuzk.v1.ProvingEngine/Prove")((DIRECTORY / "request").read_bytes())
    (DIRECTORY / "response").write_bytes(response)


match sys.argv[1:]:
    case ["config", "set", "--title", title]:
        (DIRECTORY / f"{title}.layer").write_text(sys.stdin.read())
    case ["fetch-params", "32GiB"]:
        (DIRECTORY / "parameters").rename(os.environ["FIL_PROOFS_PARAMETER_CACHE"])
    case ["run", "--layers", layer, "--listen", _, "--name", _]:
        try:
            request_proof(layer)
        finally:
            signal.pause()
    case arguments:
        sys.exit(f"unexpected arguments: {arguments}")
