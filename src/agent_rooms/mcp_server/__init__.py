"""The MCP server. Only this package imports `mcp`, which is slow to import."""
