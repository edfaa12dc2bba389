"""The narrated demo, and the small MCP host that drives it."""
