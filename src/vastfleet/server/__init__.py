"""The manager process: its composition root, its real adapters and its ASGI applications."""
