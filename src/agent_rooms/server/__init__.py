"""The MCP server: one process per session, speaking JSON-RPC on stdin and stdout.

Start with `toolbox.py`. A tool call passes through `front.py`, `calls.py` and `session_router.py`
to get there.
"""
