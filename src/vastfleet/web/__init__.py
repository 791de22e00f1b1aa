"""ASGI parts shared by the API, the dashboard and the relay."""
