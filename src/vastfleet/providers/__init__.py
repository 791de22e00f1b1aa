"""Adapters for the services that supply instances."""
