"""Connects to instances and serves the worker routes on those connections, so the manager needs no public address."""
