"""Periodic tasks. `loop` proposes actions, and `executor` sends them to the provider."""
