"""The script that starts an instance, and the worker bundle that the script downloads."""

import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

_WORKER_PACKAGE = files("vastfleet.worker")
_ENTRY_POINT = b"from vastfleet.worker.main import main\n\nmain()\n"

# Without its comments, since vast.ai limits the script to 4,096 bytes.
START_SCRIPT: str = re.sub(r"(?m)^ *#.*\n", "", (_WORKER_PACKAGE / "start.sh").read_text(encoding="utf-8"))
LISTENER_SOURCE: bytes = (_WORKER_PACKAGE / "listener.py").read_bytes()


def build_bundle(job: Mapping[str, object]) -> bytes:
    """Return an executable zip archive. The same worker code and `job` give the same bytes on any machine."""
    members = {
        "__main__.py": _ENTRY_POINT,
        "job.json": json.dumps(dict(job), sort_keys=True, allow_nan=False).encode(),
        "vastfleet/__init__.py": b"",
        **_read_worker_modules(),
    }
    bundle = io.BytesIO()
    # Uncompressed, because deflate's output differs between builds of zlib.
    with zipfile.ZipFile(bundle, "w", zipfile.ZIP_STORED) as archive:
        for name, content in sorted(members.items()):
            member = zipfile.ZipInfo(name)
            member.create_system = 3  # Unix; the default is the system that builds it
            archive.writestr(member, content)
    return bundle.getvalue()


def read_job(bundle: bytes) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return dict(json.loads(archive.read("job.json")))


@cache
def _read_worker_modules() -> Mapping[str, bytes]:
    return dict(_read_modules(_WORKER_PACKAGE, "vastfleet/worker"))


def _read_modules(package: Traversable, path: str) -> Iterator[tuple[str, bytes]]:
    for entry in package.iterdir():
        if entry.is_dir():
            yield from _read_modules(entry, f"{path}/{entry.name}")
        elif entry.name.endswith(".py"):
            yield f"{path}/{entry.name}", entry.read_text(encoding="utf-8").encode()
