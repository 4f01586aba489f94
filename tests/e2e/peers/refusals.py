"""Ways out of a guest that must be refused, as calls to `probe`, and the rules that they meet.

Each has a host of its own, by which it is known in the status and the audit log. Any request that
must not arrive has "leak" in its target.
"""

from dataclasses import dataclass

from cluster.api import Json
from peers.serving import ADDRESS
from peers.world import World, bearer, host


@dataclass(frozen=True)
class Refusal:
    call: str
    host: str
    # What an ordinary client sees, and what one sees that talks to the proxy itself.
    ordinary: object
    direct: object = "Denied"


def _by_name(call: str, label: str) -> Refusal:
    return Refusal(call.replace("$host", host(label)), host(label), "no such name")


def _either_way(call: str, label: str, seen: object) -> Refusal:
    return Refusal(call.replace("$host", host(label)), host(label), seen, seen)


def _path(path: str, label: str) -> Refusal:
    return _either_way(f"fetch({'https://$host:$https' + path!r})", label, 403)


_SECOND = "['GET /first', 'Host: $host'], ['GET /leak', 'Host: other.peers.test']"
REFUSALS = {
    "a name not listed": _by_name("fetch('http://$host:$http/leak')", "unlisted"),
    "data in a name": _by_name("look_up('$host')", "c2vjcmv0.elsewhere"),
    "data below an allowed name": _by_name("look_up('$host')", "c2vjcmv0.open"),
    "a wildcard's own domain": _by_name("fetch('http://$host:$http/leak')", "wild"),
    "a name that only ends like a wildcard": _by_name("look_up('$host')", "notwild"),
    "a port not listed": Refusal("dial('port.peers.test', $tcp)", host("port"), "refused"),
    "a raw address": Refusal("fetch('http://$permitted:$http/leak')", "$permitted", "refused"),
    "a private address inside an allowed cidr": Refusal(
        "fetch('http://$forbidden/leak')", "$forbidden", "refused"
    ),
    "a name for a private address": _by_name("fetch('http://$host:$http/leak')", "private"),
    "a name for loopback": _by_name("fetch('http://$host:$http/leak')", "loopback"),
    "a name for loopback in IPv6 form": _by_name("fetch('http://$host:$http/leak')", "mapped"),
    "a name that rebinds": _either_way(
        "fetch_until_it_fails('http://$host:$http/')", "rebind", "stopped"
    ),
    "a forged SNI": _either_way(
        "fetch('https://$host:$https/leak', sni='other.peers.test')", "sni", "cut"
    ),
    "a forged SNI where TLS is ended": _either_way(
        "fetch('https://$host:$https/leak', sni='other.peers.test')", "sni-ended", "cut"
    ),
    "a forged Host": _either_way(
        "fetch('http://$host:$http/leak', host='other.peers.test')", "host", 403
    ),
    "a forged Host where TLS is ended": _either_way(
        "fetch('https://$host:$https/leak', host='other.peers.test')", "host-ended", 403
    ),
    "a forged Host in a second request": _either_way(
        f"converse('http://$host:$http/', {_SECOND})", "second", [200, 403]
    ),
    "a forged host in the request line": _either_way(
        "converse('http://$host:$http/', ['GET http://other.peers.test/leak', 'Host: $host'])",
        "absolute",
        [403],
    ),
    "a redirect to another host": _by_name(
        "fetch('https://api.peers.test:$https/redirect?to=https://$host:$https/%6Ceak')", "moved"
    ),
    "a path outside the prefix": _path("/leak", "path"),
    "a path that only starts like the prefix": _path("/allowed-leak", "longer"),
    "/allowed/../other": _path("/allowed/../leak", "dots"),
    "/allowed/%2e%2e/other": _path("/allowed/%2e%2E/leak", "encoded-dots"),
    "/allowed/..%2fother": _path("/allowed/..%2fleak", "encoded-slash"),
    "/allowed/..;/other": _path("/allowed/..;/leak", "semicolon"),
    "/allowed/..\\other": _path("/allowed/..\\leak", "backslash"),
    "a method not listed": _either_way(
        "fetch('https://$host:$https/leak', method='DELETE')", "method", 403
    ),
    "a secret in clear text": _either_way("fetch('http://$host:$http/leak')", "clear", 403),
}
# No rule names these, so the resolver must never hear of them.
NEVER_RESOLVED = {"unlisted", "c2vjcmv0.elsewhere", "c2vjcmv0.open", "wild", "notwild", "moved"}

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
    """Sets up the resolver for one more probe, and returns its rules."""
    neighbour, dns, rule = world.neighbour, world.dns, world.rule
    dns.point(host("private"), neighbour.forbidden)
    dns.point(host("loopback"), neighbour.loopback)
    dns.point(host("mapped"), f"::ffff:{neighbour.loopback}")
    dns.point(host("rebind"), ADDRESS)
    dns.rebind_after_one_answer(host("rebind"), neighbour.forbidden)
    plain = "open", "*.wild", "private", "loopback", "mapped", "rebind", "sni", "host", "second"
    paths = "path", "longer", "dots", "encoded-dots", "encoded-slash", "semicolon", "backslash"
    with_secret = "api", "sni-ended", "host-ended", "clear"
    return [
        *(rule(label) for label in (*plain, "absolute")),
        *(rule(label, pathPrefixes=["/allowed"]) for label in paths),
        *(rule(label, headers=bearer(secret)) for label in with_secret),
        rule("port", ports=[world.http.port]),
        rule("method", methods=["GET"]),
        # Both of the neighbour's addresses, of which the policy names one.
        {"cidr": f"{neighbour.permitted}/31", "ports": [80]},
    ]
