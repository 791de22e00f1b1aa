"""High availability: leader election, and proxying from the other replicas."""
