"""The server's URL, session cookie name and allowed Host headers."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from heartglass.errors import HeartglassError

LOOPBACK = "127.0.0.1"


def normalize_public_url(public_url: str | None) -> str | None:
    """Validate `public_url`, and return it in the form of a browser's Origin header."""
    if public_url is None:
        return None
    url = public_url.strip().lower().removesuffix("/").removesuffix(":443")
    if not re.fullmatch(r"https://[a-z\d.-]+(:\d{1,5})?", url):
        raise HeartglassError(
            f"--public-url must be https:// and a host name, with no path; got {public_url!r}. "
            "Over plain HTTP, tokens and ECGs would cross the network unencrypted."
        )
    return url


@dataclass(frozen=True)
class ServerAddress:
    """`public_url` is the URL of a reverse proxy, if there is one."""

    port: int
    public_url: str | None = None

    @property
    def url(self) -> str:
        return self.public_url or f"http://{LOOPBACK}:{self.port}"

    @property
    def cookie_name(self) -> str:
        """Includes the port, because browsers share cookies between the ports of a host."""
        return f"heartglass-{self.port}"

    def build_sign_in_link(self, token: str) -> str:
        return f"{self.url}/signin?token={token}"

    def is_allowed_host(self, host: str) -> bool:
        """Reject other host names, against DNS rebinding. Allow any port, for SSH tunnels."""
        name = host.lower().partition(":")[0]
        return name in (LOOPBACK, "localhost", urlsplit(self.url).hostname)
