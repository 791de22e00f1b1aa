"""Seeded fault injection into the whole controller, with the safety rules checked on the provider's side."""
