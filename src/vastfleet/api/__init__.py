"""HTTP routes. They convert requests and responses, and contain no business rules."""
