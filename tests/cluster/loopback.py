"""HTTP to our own servers, which must bypass any proxy that the user has set."""

from urllib.request import ProxyHandler, build_opener

LOOPBACK = build_opener(ProxyHandler({}))


def answers(url: str) -> bool:
    """Whether a GET succeeds."""
    try:
        LOOPBACK.open(url, timeout=5).close()
    except OSError:
        return False
    return True
