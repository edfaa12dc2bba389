from tests.bridge.conftest import needs_server

__all__ = ["needs_server"]
