"""Routes on the workers' listener."""
