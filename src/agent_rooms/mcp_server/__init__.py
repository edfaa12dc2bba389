"""The MCP server. Only this package imports `mcp`, which takes most of a second."""
