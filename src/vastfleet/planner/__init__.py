"""Decides which instances to launch, keep, stop and destroy. Pure functions of a snapshot."""
