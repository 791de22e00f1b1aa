"""The `vastfleet` command. Slow imports are lazy, so that it starts fast."""
