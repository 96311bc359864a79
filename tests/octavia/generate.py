"""Seeded requests for Octavia's API, in rounds that each have one load balancer.

A write is a valid one with a single field changed, so a difference names its cause.
Strings may hold ${subnet}, ${project}, ${round} (a tag that only this round uses), and
the name of any part of the round's load balancer, which stands for that part's id.
"""

import copy
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Request:
    method: str
    path: str
    # The resource and the field or parameter that it tries, as `listener.name`.
    subject: str
    value: Any = None
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)
    # The part that it changes or shows. After a difference there, the two states differ.
    part: str = ""


LEFT_OUT = "(left out)"
NO_SUCH_ID = "99999999-9999-4999-8999-999999999999"


def numbers(least: int, most: int) -> list[Any]:
    inside = least + 2
    edges = [least - 1, least, most, most + 1]
    return [*edges, inside, str(inside), f" {inside} ", f"+{inside}", inside + 0.0, inside + 0.5, True, "", "x", []]


def choices(*words: str) -> list[Any]:
    return [*words, words[0].lower(), f" {words[0]}", "", "OTHER", 1]


TEXTS = ["a", "", " ", " a b ", "x" * 255, "x" * 256, "é" * 255, "a\nb", "a\tb", "<&\"'>", 7, 1.5, True, [], {}]
FLAGS = [True, False, "true", "False", "yes", "no", "", 0, 1, 2, "0", "1", []]
PORTS = numbers(1, 65_535)
IDS = [NO_SUCH_ID, NO_SUCH_ID.replace("-", ""), "x", "", 1]
TAGS = [[], ["a", "b"], ["a", "a"], ["a,b"], ["a/b"], [""], [" a"], ["x" * 255], ["x" * 256], [1], "a", {}]
ADDRESSES = ["192.0.2.77", "2001:db8::7", "2001:DB8:0::7", "192.0.2.07", "192.0.2", "192.0.2.7/32", " 192.0.2.7"]
ADDRESSES += ["::ffff:192.0.2.7", "127.0.0.1", "0.0.0.0", "169.254.169.254", "224.0.0.1", "255.255.255.255", "a.example"]
URLS = ["https://a.example", "http://a.example:81/b?c=d#e", "HTTP://a.example", "https://a.example/%41", "//a.example"]
URLS += ["a.example", "/b", "ftp://a.example", "https://", "https://a.example/b c", "https://u:p@a.example", "", 1]
RANGES = [[], ["192.0.2.0/24"], ["192.0.2.7"], ["192.0.2.7/24"], ["0.0.0.0/0"], ["192.0.2.0/24", "192.0.2.0/24"]]
RANGES += [["192.0.2.0/255.255.255.0"], ["192.0.2.0/33"], ["2001:db8::/32"], [""], ["x"], [1], "192.0.2.0/24"]
HEADERS = [{}, {"X-Forwarded-For": "true"}, {"X-Forwarded-Port": "False"}, {"X-Forwarded-Proto": True}, [], "a"]
HEADERS += [{"x-forwarded-for": "true"}, {"X-Forwarded-For": "yes"}, {"X-SSL-Issuer": "true"}, {"X-Other": "true"}]
PERSISTENCE = [{"type": kind} for kind in ("SOURCE_IP", "HTTP_COOKIE", "APP_COOKIE", "source_ip")] + [{}, "SOURCE_IP"]
PERSISTENCE += [{"type": "APP_COOKIE", "cookie_name": name} for name in ("a", "", "a b", "a;b", "a(b)", "a/b", "é")]
PERSISTENCE += [{"type": kind, "cookie_name": "a"} for kind in ("SOURCE_IP", "HTTP_COOKIE")]
PERSISTENCE += [{"type": "SOURCE_IP", "persistence_timeout": seconds} for seconds in (5, 0, -1, "5")]
PERSISTENCE += [{"type": "SOURCE_IP", "persistence_granularity": mask} for mask in ("255.255.255.0", "x")]
MILLISECONDS = numbers(0, 24 * 86_400_000)

COMMON = {"admin_state_up": FLAGS, "tags": TAGS, "id": IDS[:1], "provisioning_status": ["ACTIVE"], "other": [1]}
NAMED = COMMON | {"name": TEXTS}
DESCRIBED = NAMED | {"description": TEXTS}
HANDSHAKE = {"tls_ciphers": ["", "AES128-SHA"], "tls_versions": [[], ["TLSv1.2"], ["x"]], "alpn_protocols": [[], ["h2"]]}
VALUES: dict[str, dict[str, list[Any]]] = {
    "loadbalancer": DESCRIBED
    | {"flavor_id": IDS, "availability_zone": ["x", ""], "provider": ["x", ""], "vip_address": ["x", "", 1]}
    | {"additional_vips": [[], {}, [{}]], "listeners": [[], {}, [{}]], "pools": [[], [{}], [{"name": "a"}]]},
    "listener": DESCRIBED
    | HANDSHAKE
    | {
        "protocol": choices("HTTP", "HTTPS", "TCP", "UDP", "SCTP", "TERMINATED_HTTPS", "PROMETHEUS"),
        "protocol_port": [*PORTS, 80, 1025],
        "loadbalancer_id": IDS,
        "connection_limit": [*numbers(-1, 50_000), 0, 2**31],
        "default_pool_id": [*IDS, "${pool}", "${spare}"],
        "allowed_cidrs": RANGES,
        "insert_headers": HEADERS,
        "timeout_client_data": MILLISECONDS,
        "timeout_member_connect": MILLISECONDS[:5],
        "timeout_member_data": MILLISECONDS[:5],
        "timeout_tcp_inspect": MILLISECONDS[:5],
        "client_authentication": choices("NONE", "OPTIONAL"),
        "sni_container_refs": [[]],
        "default_tls_container_ref": [""],
        "hsts_max_age": [0, 5, -1],
        "hsts_preload": [True, False],
        "l7policies": [[], [{}], [{"action": "REJECT"}]],
    },
    "pool": DESCRIBED
    | HANDSHAKE
    | {
        "protocol": choices("HTTP", "HTTPS", "TCP", "UDP", "SCTP", "PROXY", "PROXYV2", "TERMINATED_HTTPS"),
        "lb_algorithm": choices("ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"),
        "loadbalancer_id": IDS,
        "listener_id": [*IDS, "${listener}"],
        "session_persistence": PERSISTENCE,
        "tls_enabled": FLAGS[:4],
        "members": [[], [{}], [{"address": "192.0.2.9", "protocol_port": 80}]],
        "healthmonitor": [{}, {"type": "PING", "delay": 5, "timeout": 4, "max_retries": 3}],
    },
    "member": NAMED
    | {
        "description": ["a"],
        "address": [*ADDRESSES, "", 1],
        "protocol_port": PORTS,
        "weight": numbers(0, 256),
        "backup": FLAGS,
        "monitor_address": [*ADDRESSES, ""],
        "monitor_port": PORTS,
        "subnet_id": ["${subnet}", "x", ""],
    },
    "healthmonitor": NAMED
    | {
        "type": choices("HTTP", "HTTPS", "PING", "TCP", "TLS-HELLO", "UDP-CONNECT", "SCTP"),
        "pool_id": [*IDS, "${pool}"],
        "delay": numbers(0, 86_400),
        "timeout": numbers(0, 86_400),
        "max_retries": numbers(1, 10),
        "max_retries_down": numbers(1, 10),
        "http_method": choices("GET", "HEAD", "POST", "PUT", "DELETE", "TRACE", "OPTIONS", "PATCH", "CONNECT"),
        "url_path": ["/", "/a?b=c", "/a#b", "/a b", "/a%20b", "/%", "/é", "//a", "a", "", "http://a.example/", 1],
        "expected_codes": ["200", 200, "200,202", "200, 202", "200-204", "204-200", "200-204,300", "20", "999", ""],
        "http_version": [1.0, 1.1, "1.1", 1, 2, 0.9, "x"],
        "domain_name": ["a.example", "a", "a_b.example", "a b", ""],
    },
    "l7policy": DESCRIBED
    | {
        "action": choices("REJECT", "REDIRECT_TO_URL", "REDIRECT_TO_POOL", "REDIRECT_PREFIX"),
        "listener_id": IDS,
        "position": numbers(1, 2**31 - 1),
        "redirect_url": URLS,
        "redirect_prefix": URLS,
        "redirect_pool_id": [*IDS, "${spare}"],
        "redirect_http_code": [301, 302, 303, 307, 308, "301", 300, 200, 0],
        "rules": [[], [{}], [{"type": "PATH", "compare_type": "EQUAL_TO", "value": "/"}]],
    },
    "rule": COMMON
    | {
        "name": ["a"],
        "type": choices("PATH", "HOST_NAME", "FILE_TYPE", "HEADER", "COOKIE", "SSL_CONN_HAS_CERT", "SSL_DN_FIELD"),
        "compare_type": choices("EQUAL_TO", "REGEX", "STARTS_WITH", "ENDS_WITH", "CONTAINS"),
        "value": ["a", "", "a b", '"a b"', "a,b", "a;b", "a\\b", "a'b", "(", "a#b", "é", "x" * 255, "x" * 256, 7],
        "key": ["a", "", "a b", "a:b", "a.b", "é", "x" * 256, 7],
        "invert": FLAGS,
    },
}

# Each part's kind, and the path of its collection.
PARTS = {
    "lb": ("loadbalancer", "loadbalancers"),
    "listener": ("listener", "listeners"),
    "pool": ("pool", "pools"),
    "member": ("member", "pools/${pool}/members"),
    "monitor": ("healthmonitor", "healthmonitors"),
    "policy": ("l7policy", "l7policies"),
    "rule": ("rule", "l7policies/${policy}/rules"),
}
QUERIES = {
    "sort": ["name", "name:asc", "name:desc", "name:DESC", "name:Asc", "name:", "name:up", "other", "", "name:asc:x"],
    "sort_key": ["name", "name&sort_dir=desc", "name&sort_dir=DESC", "name&sort_dir=up", "other"],
    "limit": [f"{limit}&sort=name" for limit in ("1", "0", "-1", "2000", "1.5", "x", "")],
    "marker": ["${member}&sort=name", "${pool}&sort=name", NO_SUCH_ID, "x", ""],
    "fields": ["id", "id&fields=name", "id,name", "other", ""],
    "name": ["member", "pool", "POOL", "other", "", "pool&name=spare"],
    "admin_state_up": ["true", "True", "false", "1", "0", "yes", "x"],
    "protocol": ["HTTP", "http", "x"],
    "protocol_port": ["80", "080", "x"],
    "weight": ["1", "1.0"],
    "id": ["${pool}", "${member}", "x"],
    "tenant_id": ["${project}"],
    "description": [""],
    "tags-any": ["a,${round}", "a"],
    "not-tags": ["${round}", "a,${round}"],
    "not-tags-any": ["a", "a,${round}"],
    "other": ["1"],
}
REQUEST_HEADERS = {
    "Accept": ["*/*", "application/json; charset=utf-8", "text/html", "application/xml", "application/*", ""],
    "Content-Type": ["application/json; charset=utf-8", "APPLICATION/JSON", "text/plain", "application/xml", ""],
}
PROTOCOLS = {"HTTP": "HTTP", "TCP": "TCP", "UDP": "UDP-CONNECT"}


class Round:
    def __init__(self, seed: str) -> None:
        self.dice = random.Random(seed)
        self.protocol = self.dice.choice(["HTTP", "HTTP", "HTTP", "TCP", "UDP"])
        self.parts = [part for part in PARTS if self.protocol == "HTTP" or part not in ("policy", "rule")]
        self.last_port = 2_000

    def requests(self) -> Iterator[Request]:
        yield Request("POST", "loadbalancers", "loadbalancer", body={"loadbalancer": self.tree()}, part="lb")
        yield from (self.query() for _ in range(8))
        yield self.missing()
        yield self.with_header()
        for part in self.parts:
            for _ in range(2):
                yield from self.update(part)
        for part in self.parts:
            yield from (self.create(part) for _ in range(1 if part in ("lb", "monitor") else 3))
        yield from self.batch()

    def valid(self, part: str) -> Json:
        """The fields that a new one needs, without those that name its parent."""
        self.last_port += 1
        match part:
            case "lb":
                return {"vip_subnet_id": "${subnet}", "project_id": "${project}"}
            case "listener":
                return {"protocol": self.protocol, "protocol_port": self.last_port}
            case "pool":
                return {"protocol": self.protocol, "lb_algorithm": "ROUND_ROBIN"}
            case "member":
                return {"address": "192.0.2.10", "protocol_port": self.last_port}
            case "monitor":
                return {"type": PROTOCOLS[self.protocol], "delay": 60, "timeout": 5, "max_retries": 3}
            case "policy":
                targets = [{"action": "REJECT"}, {"action": "REDIRECT_TO_URL", "redirect_url": "https://b.example"}]
                return self.dice.choice(targets)
        subjects = [{"type": "PATH"}, {"type": "HEADER", "key": "b"}, {"type": "COOKIE", "key": "b"}]
        return self.dice.choice(subjects) | {"compare_type": "EQUAL_TO", "value": "b"}

    def tree(self) -> Json:
        def named(part: str, name: str = "", **more: Any) -> Json:
            return self.valid(part) | {"name": name or part, "tags": ["${round}"]} | more

        members = [named("member", protocol_port=80), named("member", "second")]
        listener = named("listener", protocol_port=80, default_pool={"name": "pool"})
        if "policy" in self.parts:
            listener["l7policies"] = [named("policy", rules=[self.valid("rule")])]
        pools = [named("pool", members=members, healthmonitor=named("monitor")), named("pool", "spare")]
        return named("lb", listeners=[listener], pools=pools)

    def vary(self, kind: str, fields: Json) -> tuple[str, Any]:
        """Changes one of `fields`. Every value is as likely as any other."""
        options = [
            (name, value)
            for name, values in VALUES[kind].items()
            for value in [*values, None, *([LEFT_OUT] if name in fields else [])]
        ]
        name, value = self.dice.choice(options)
        fields[name] = copy.deepcopy(value)
        if value == LEFT_OUT:
            del fields[name]
        return f"{kind}.{name}", value

    def create(self, part: str) -> Request:
        kind, path = PARTS[part]
        parents = {
            "listener": {"loadbalancer_id": "${lb}"},
            "pool": {"loadbalancer_id": "${lb}"},
            "monitor": {"pool_id": "${spare}"},
            "policy": {"listener_id": "${listener}"},
        }
        fields = self.valid(part) | parents.get(part, {})
        if part != "lb":
            return Request("POST", path, *self.vary(kind, fields), body={kind: fields})
        # The changed field may be at any depth.
        inner = {name: self.valid(name) for name in self.parts if name != "lb"} | {"lb": fields}
        inner["pool"] |= {"name": "inner", "members": [inner["member"]], "healthmonitor": inner["monitor"]}
        inner["listener"]["default_pool"] = inner["pool"]
        if "policy" in inner:
            inner["listener"]["l7policies"] = [inner["policy"]]
            inner["policy"]["rules"] = [inner["rule"]]
        fields["listeners"] = [inner["listener"]]
        chosen = self.dice.choice(self.parts)
        return Request("POST", path, *self.vary(PARTS[chosen][0], inner[chosen]), body={kind: fields})

    def update(self, part: str) -> Iterator[Request]:
        """Octavia answers before it has made a change, so a read follows."""
        kind, path = PARTS[part]
        fields: Json = {}
        subject, value = self.vary(kind, fields)
        yield Request("PUT", f"{path}/${{{part}}}", subject, value, {kind: fields}, part=part)
        yield Request("GET", f"{path}/${{{part}}}", subject, value, part=part)

    def batch(self) -> Iterator[Request]:
        members = [self.valid("member") | {"protocol_port": 80}, self.valid("member")]
        subject, value = self.vary("member", self.dice.choice(members))
        path = "pools/${spare}/members"
        yield Request("PUT", path, subject, value, {"members": members}, part="spare")
        yield Request("GET", path, subject, value, part="spare")

    def query(self) -> Request:
        name, value = self.dice.choice([(name, value) for name, values in QUERIES.items() for value in values])
        path = PARTS[self.dice.choice(["pool", "pool", "member", "member", "listener", "lb"])][1]
        return Request("GET", f"{path}?tags=${{round}}&{name}={value}", f"list.{name}", value)

    def missing(self) -> Request:
        kind, path = PARTS[self.dice.choice(self.parts)]
        wrong = self.dice.choice([NO_SUCH_ID, "x", "${lb}" if kind != "loadbalancer" else "${pool}"])
        paths = [f"{path}/{wrong}", f"{path}/{wrong}/other", f"{path}/{wrong}/"]
        paths += [f"pools/{wrong}/members", f"pools/{wrong}/members/${{member}}"] if wrong != "${pool}" else []
        method, path = self.dice.choice(["GET", "PUT", "DELETE", "POST", "PATCH"]), self.dice.choice(paths)
        return Request(method, path, "path", path, None if method in ("GET", "DELETE") else {kind: {}})

    def with_header(self) -> Request:
        name, value = self.dice.choice([(name, value) for name, values in REQUEST_HEADERS.items() for value in values])
        method, body = self.dice.choice([("GET", None), ("PUT", {"pool": {"name": "spare"}})])
        return Request(method, "pools/${spare}", f"header.{name}", value, body, {name: value})
