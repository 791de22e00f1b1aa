"""Response models and read queries, shared by the API, the dashboard and the CLI."""
