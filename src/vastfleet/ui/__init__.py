"""The operator's dashboard. It renders the shared views and calls the shared commands, and contains no policy."""
