"""This package has the tools and the hooks, which know nothing of the MCP SDK.

They use the `Agent` and its public parts (`mailbox`, `tracker` and `activity`), the session and the
route. They read the files through `queries/`.
"""
