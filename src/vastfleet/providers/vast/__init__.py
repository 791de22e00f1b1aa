"""The vast.ai client."""
