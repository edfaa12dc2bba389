"""The addresses at which the page may be asked for."""

from urllib.parse import urlsplit

from attrs import frozen

from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line

LOOPBACK = "127.0.0.1"
_LOCAL_NAMES = (LOOPBACK, "localhost")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def parse_url(typed: str) -> str:
    """Return the origin that a browser would send for the address in `--url`."""
    shown = one_line(typed, 100)
    try:
        parts = urlsplit(typed.strip() if "://" in typed else f"https://{typed.strip()}")
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise UserError(f"--url {shown} is not an address.") from None
    if not host or " " in host or parts.scheme not in _DEFAULT_PORTS:
        raise UserError(f"--url {shown} is not an address such as https://laptop.example.net.")
    if parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc:
        raise UserError(f"--url takes only a host and a port, and {shown} has more.")
    if parts.scheme == "http" and host not in _LOCAL_NAMES:
        raise UserError(
            "--url must be https. Without TLS, the network could read the page's token."
        )
    return _origin(parts.scheme, f"[{host}]" if ":" in host else host, port)


def _origin(scheme: str, host: str, port: int | None) -> str:
    return f"{scheme}://{host}" + ("" if port in (None, _DEFAULT_PORTS[scheme]) else f":{port}")


@frozen
class Addresses:
    port: int
    # The origin from `--url`, or "".
    public: str

    @property
    def local(self) -> str:
        return _origin("http", LOOPBACK, self.port)

    @property
    def origins(self) -> set[str]:
        local = (_origin("http", name, self.port) for name in _LOCAL_NAMES)
        return {*local, self.public or self.local}

    @property
    def hosts(self) -> set[str]:
        """The values that `Host` may have. A proxy may add the default port of https."""
        hosts = {urlsplit(origin).netloc for origin in self.origins}
        return hosts | {f"{host}:443" for host in hosts if ":" not in host}

    def in_words(self) -> str:
        return f"{self.local} for {self.public}" if self.public else self.local
