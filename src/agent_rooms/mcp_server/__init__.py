"""This package is the MCP server. Only `sdk` imports `mcp`, which is slow to import."""
