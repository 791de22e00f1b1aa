"""Starts the worker on an owned host: fetches the current bundle, verifies its signature, and execs it.

`vastfleet hosts add` prints this code inside a string literal, so it must contain no backslash and no single quote.
"""

import hmac
import os
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen

env = os.environ
request = Request(env["VASTFLEET_URL"] + "/worker", headers={"User-Agent": "vastfleet-worker"})
request.add_unredirected_header("Authorization", "Bearer " + env["VASTFLEET_WORKER_TOKEN"])
while True:
    try:
        response = urlopen(request, timeout=30)
        bundle = response.read(1 << 25)
        if (
            hmac.digest(env["VASTFLEET_SIGNING_KEY"].encode(), bundle, "sha256").hex()
            != response.headers["X-Signature"]
        ):
            raise ValueError("its signature is invalid")
        break
    except Exception as error:
        if getattr(error, "code", None) in (401, 403):
            sys.exit("vastfleet: the manager refuses the token; add this host again")
        print("vastfleet: cannot fetch the worker from", request.full_url, error, file=sys.stderr)
        time.sleep(5)
path = Path(env.get("VASTFLEET_HOME") or Path.home() / ".vastfleet", "host-" + env["VASTFLEET_HOST"], "worker.pyz")
path.parent.mkdir(0o700, parents=True, exist_ok=True)
path.with_suffix(".part").write_bytes(bundle)
path.with_suffix(".part").replace(path)
os.execv(sys.executable, [sys.executable, str(path.absolute())])
