"""The settings schema, the fleet's identity, and the directory that stores both."""
