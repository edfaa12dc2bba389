"""The MCP server: one process per session, speaking JSON-RPC on stdin and stdout."""
