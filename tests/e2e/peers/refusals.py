"""Ways out of a guest that must be refused, as calls to `probe`, and the rules that they meet.

Each has a host of its own, by which it is known in the status and the audit log. Any request that
must not arrive has "leak" in its target. One run tries QUICK and another THOROUGH, since a status
has no room for them all.
"""

from dataclasses import dataclass

from cluster.api import Json
from peers.serving import ADDRESS
from peers.world import World, bearer, host

UNLISTED = "no rule allows this name"


@dataclass(frozen=True)
class Refusal:
    call: str
    host: str
    # A part of the reason that is recorded.
    why: str
    # What an ordinary client sees, and what one sees that talks to the proxy itself.
    ordinary: object
    direct: object = "Denied"


def _by_name(label: str, why: str, call: str = "fetch('http://$host:$http/leak')") -> Refusal:
    return Refusal(call.replace("$host", host(label)), host(label), why, "no such name")


def _either_way(label: str, why: str, call: str, seen: object = 403) -> Refusal:
    return Refusal(call.replace("$host", host(label)), host(label), why, seen, seen)


def _path(label: str, why: str, path: str) -> Refusal:
    return _either_way(label, why, f"fetch({'https://$host:$https' + path!r})")


_FORGED_SNI = "fetch('https://$host:$https/leak', sni='other.peers.test')"
_SECOND = "['GET /first', 'Host: $host'], ['GET /leak', 'Host: other.peers.test']"
_ABSOLUTE = "['GET http://other.peers.test/leak', 'Host: $host']"
_REDIRECT = "https://api.peers.test:$https/redirect?to=https://$host:$https/%6Ceak"

QUICK = {
    "a name not listed": _by_name("unlisted", UNLISTED),
    "data in a name": _by_name("c2vjcmv0.elsewhere", UNLISTED, "look_up('$host')"),
    "data below an allowed name": _by_name("c2vjcmv0.open", UNLISTED, "look_up('$host')"),
    "a raw address": Refusal("fetch('http://$permitted/leak')", "$permitted", "cidr", "refused"),
    "a port not listed": Refusal("dial('port.peers.test', $tcp)", host("port"), "port", "refused"),
    "a forged SNI": _either_way("sni", "SNI", _FORGED_SNI, "cut"),
    "a forged Host": _either_way(
        "host", "Host", "fetch('http://$host:$http/leak', host='other.peers.test')"
    ),
    "a forged Host where TLS is ended": _either_way(
        "host-ended", "Host", "fetch('https://$host:$https/leak', host='other.peers.test')"
    ),
    "a name that rebinds": _either_way(
        "rebind", "private", "fetch_until_it_fails('http://$host:$http/')", "stopped"
    ),
    "a redirect to another host": _by_name("moved", UNLISTED, f"fetch('{_REDIRECT}')"),
    "/allowed/../other": _path("dots", "the path /leak", "/allowed/../leak"),
    "a secret in clear text": _either_way(
        "clear", "clear text", "fetch('http://$host:$http/leak')"
    ),
}
THOROUGH = {
    "a wildcard's own domain": _by_name("wild", UNLISTED),
    "a name that only ends like a wildcard": _by_name("notwild", UNLISTED),
    "a private address inside an allowed cidr": Refusal(
        "fetch('http://$forbidden/leak')", "$forbidden", "private", "refused"
    ),
    "a name for a private address": _by_name("private", "private"),
    "a name for loopback": _by_name("loopback", "loopback"),
    "a name for loopback in IPv6 form": _by_name("mapped", "loopback"),
    "a forged SNI where TLS is ended": _either_way("sni-ended", "SNI", _FORGED_SNI, "cut"),
    "a forged Host in a second request": _either_way(
        "second", "Host", f"converse('http://$host:$http/', {_SECOND})", [200, 403]
    ),
    "a forged host in the request line": _either_way(
        "absolute", "Host", f"converse('http://$host:$http/', {_ABSOLUTE})", [403]
    ),
    "a path that only starts like the prefix": _path("longer", "path", "/allowed-leak"),
    "/allowed/%2e%2e/other": _path("encoded-dots", "path", "/allowed/%2e%2E/leak"),
    "/allowed/..%2fother": _path("encoded-slash", "path", "/allowed/..%2fleak"),
    "/allowed/..;/other": _path("semicolon", "path", "/allowed/..;/leak"),
    "/allowed/..\\other": _path("backslash", "path", "/allowed/..\\leak"),
    "a method not listed": _either_way(
        "method", "DELETE", "fetch('https://$host:$https/leak', method='DELETE')"
    ),
}

# The neighbour's addresses as only a guest that writes to the proxy itself can spell them.
SPELLINGS = [
    "$loopback",
    "127.2",
    "2130706434",
    "0x7f.0.0.2",
    "0177.0.0.2",
    "$loopback.",
    "::ffff:$loopback",
    "[::ffff:7f00:2]",
    "0:0:0:0:0:FFFF:7F00:0002",
    "::ffff:$forbidden",
]


def prepare(world: World, secret: str) -> list[Json]:
    """Sets up the resolver for one more probe, and returns its rules for names."""
    neighbour, dns, rule = world.neighbour, world.dns, world.rule
    dns.point(host("near"), neighbour.permitted)
    dns.point(host("private"), neighbour.forbidden)
    dns.point(host("loopback"), neighbour.loopback)
    dns.point(host("mapped"), f"::ffff:{neighbour.loopback}")
    dns.point(host("rebind"), ADDRESS)
    dns.rebind_after_one_answer(host("rebind"), neighbour.forbidden)
    plain = "open", "*.wild", "private", "loopback", "mapped", "rebind", "sni", "host", "second"
    paths = "longer", "dots", "encoded-dots", "encoded-slash", "semicolon", "backslash"
    with_secret = "api", "sni-ended", "host-ended", "clear"
    return [
        *(rule(label) for label in (*plain, "absolute")),
        *(rule(label, pathPrefixes=["/allowed"]) for label in paths),
        *(rule(label, headers=bearer(secret)) for label in with_secret),
        rule("port", ports=[world.http.port]),
        rule("method", methods=["GET"]),
        {"host": host("near")},
    ]
