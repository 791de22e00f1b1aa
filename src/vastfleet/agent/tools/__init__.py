"""The tools that the model and MCP clients call."""
