"""The client of the language model."""
