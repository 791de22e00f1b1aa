"""Turns state into HTML and sends it to browser tabs."""
