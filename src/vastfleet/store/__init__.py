"""The database. `store.Store` saves and loads the fleet's state, `records` is its format, and `schema` its tables."""
