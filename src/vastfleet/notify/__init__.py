"""Outbound notifications: alert channels and the watchdog ping."""
