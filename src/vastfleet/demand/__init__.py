"""Demand sources: adapters that read the amount of outstanding work."""
