"""Serve an ASGI application on a free loopback port, in a thread."""

import socket
import threading
import time
from contextlib import contextmanager

import uvicorn


@contextmanager
def serve_app(app, **options):
    """Yield the base URL. `options` are passed to uvicorn.Config."""
    config = uvicorn.Config(app, **{"log_config": None, "timeout_graceful_shutdown": 1, **options})
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not server.started:
                assert thread.is_alive(), "the server failed to start"
                time.sleep(0.01)
            yield url
        finally:
            server.should_exit = True
            thread.join()
