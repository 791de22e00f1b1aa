"""Demand from a Curio cluster's database."""

from vastfleet.demand.curio.source import CurioSource

__all__ = ["CurioSource"]
