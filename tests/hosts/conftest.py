from tests.supervisor.conftest import desktop  # noqa: F401
