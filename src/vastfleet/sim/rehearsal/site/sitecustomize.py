"""Shows a worker the memory and disk of a fake container, from files in FAKE_CUZK_DIRECTORY.

Python imports this from PYTHONPATH. Tests also run it on the worker's Python 3.8.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

_DIRECTORY = Path(os.environ["FAKE_CUZK_DIRECTORY"])
_read_text, _get_disk_usage = Path.read_text, shutil.disk_usage


def read_text(path: Path, *arguments: Any, **keywords: Any) -> str:
    is_replaced = str(path) in ("/proc/meminfo", "/proc/self/cgroup")
    return _read_text(_DIRECTORY / path.name if is_replaced else path, *arguments, **keywords)


def get_disk_usage(path: Any) -> Any:
    return _get_disk_usage(path)._replace(free=int(_read_text(_DIRECTORY / "free_disk_bytes")))


Path.read_text = read_text  # type: ignore[assignment]
if (_DIRECTORY / "free_disk_bytes").exists():
    shutil.disk_usage = get_disk_usage
