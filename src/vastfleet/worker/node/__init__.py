"""The node mode: a full Curio node runs on the instance, alongside cuzk."""
