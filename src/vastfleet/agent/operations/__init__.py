"""The changes that the agent can make or propose. Each can describe itself, and be undone."""
