"""Builds the model's prompt from the fleet's state."""
