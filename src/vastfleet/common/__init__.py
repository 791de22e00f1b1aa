"""Errors, units, text and clocks, which every other package may use."""
