"""The files through which a fake program reads its options from the test and records its events."""

import json
import os
from pathlib import Path

DIRECTORY = Path(os.environ["FAKE_CUZK_DIRECTORY"])


def get_option(name, default=None):
    return json.loads((DIRECTORY / "options").read_text()).get(name, default)


def record_event(kind, **details):
    with (DIRECTORY / "events").open("ab", buffering=0) as events_file:
        events_file.write(json.dumps({"kind": kind, "pid": os.getpid(), **details}).encode() + b"\n")
