"""Routes on the operator's listener."""
