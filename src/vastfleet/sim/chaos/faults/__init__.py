"""The kinds of fault, grouped by the part that fails."""
