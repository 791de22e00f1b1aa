"""The LLM supervisor: its triggers, prompt and tools."""
