"""For scripts/schemathesis: puts real ids and likely values into its requests, and counts the answers."""

import atexit
import collections
import ipaddress
import itertools
import json
import os
import random
import subprocess

import requests
import schemathesis

ORIGIN = "http://127.0.0.1:9876"
API = f"{ORIGIN}/load-balancer/v2"
# The rest stay as schemathesis made them.
SHARE_OF_REAL_VALUES = 0.9

chance = random.Random(os.environ["LBAASD_SEED"])
numbers = itertools.count(1)
answers = collections.defaultdict(collections.Counter)
kept = {}
session = requests.Session()
session.trust_env = False


def call(method, url, body=None):
    reply = session.request(method, url, json=body, timeout=60)
    assert reply.ok, f"{method} {url} {body}: {reply.text}"
    return reply


user = {"name": os.environ["OS_USERNAME"], "password": os.environ["OS_PASSWORD"]}
auth = {"auth": {"identity": {"methods": ["password"], "password": {"user": user}}}}
session.headers["X-Auth-Token"] = call("POST", f"{ORIGIN}/identity/v3/auth/tokens", auth).headers["X-Subject-Token"]
subnet = call("GET", f"{ORIGIN}/network/v2.0/subnets?name=default").json()["subnets"][0]
pem = subprocess.check_output(
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout -".split(),
    stderr=subprocess.DEVNULL,
    text=True,
)
secret = {"payload": pem, "payload_content_type": "text/plain"}
certificate = call("POST", f"{ORIGIN}/key-manager/v1/secrets", secret).json()["secret_ref"]


def profile(noun):
    return {"name": "a", "provider_name": "haproxy", f"{noun}_data": "{}"}


def offer(noun, profiles):
    return {"name": f"n{next(numbers)}", f"{noun}_profile_id": real(profiles)}


def on_load_balancer(**fields):
    return {"loadbalancer_id": real("loadbalancers"), "protocol": "HTTP", **fields}


# Each collection's wrapper, and the fields of a new one.
RECIPES = {
    "loadbalancers": ("loadbalancer", lambda: {"vip_subnet_id": subnet["id"]}),
    "listeners": ("listener", lambda: on_load_balancer(protocol_port=free_port())),
    "pools": ("pool", lambda: on_load_balancer(lb_algorithm="ROUND_ROBIN")),
    "members": ("member", lambda: {"address": subnet["gateway_ip"], "protocol_port": free_port()}),
    "healthmonitors": (
        "healthmonitor",
        lambda: {"pool_id": fresh("pools"), "type": "HTTP", "delay": 5, "timeout": 1, "max_retries": 1},
    ),
    "l7policies": ("l7policy", lambda: {"listener_id": real("listeners"), "action": "REJECT"}),
    "rules": ("rule", lambda: {"type": "PATH", "compare_type": "EQUAL_TO", "value": "/"}),
    "flavorprofiles": ("flavorprofile", lambda: profile("flavor")),
    "flavors": ("flavor", lambda: offer("flavor", "flavorprofiles")),
    "availabilityzoneprofiles": ("availability_zone_profile", lambda: profile("availability_zone")),
    "availabilityzones": ("availability_zone", lambda: offer("availability_zone", "availabilityzoneprofiles")),
}
PARENTS = {"members": "pools", "rules": "l7policies"}


def free_port():
    return 23456 + next(numbers)


def url_of(kind):
    parent = PARENTS.get(kind)
    return f"{url_of(parent)}/{real(parent)}/{kind}" if parent else f"{API}/lbaas/{kind}"


def fresh(kind):
    wrapper, fields = RECIPES[kind]
    made = call("POST", url_of(kind), {wrapper: fields()}).json()[wrapper]
    return made.get("id") or made["name"]


def real(kind):
    """One that is there. Any success may have changed that, so `after_call` forgets those that it could have hit."""
    if kind == "providers":
        return "haproxy"
    if kind == "amphorae":
        return call("GET", f"{API}/octavia/amphorae?loadbalancer_id={real('loadbalancers')}").json()[kind][0]["id"]
    if kind == "agents":
        return call("GET", f"{API}/octavia/agents").json()[kind][0]["id"]
    if kind not in kept:
        kept[kind] = fresh(kind)
    return kept[kind]


def one_of(*values):
    return lambda: chance.choice(values)


LIKELY = {
    "loadbalancer_id": lambda: real("loadbalancers"),
    "listener_id": lambda: real("listeners"),
    "pool_id": lambda: fresh("pools"),
    "default_pool_id": lambda: real("pools"),
    "redirect_pool_id": lambda: real("pools"),
    "flavor_id": lambda: real("flavors"),
    "flavor_profile_id": lambda: real("flavorprofiles"),
    "availability_zone_profile_id": lambda: real("availabilityzoneprofiles"),
    "vip_subnet_id": one_of(subnet["id"]),
    "vip_network_id": one_of(subnet["network_id"]),
    "subnet_id": one_of(subnet["id"]),
    "project_id": one_of(subnet["project_id"]),
    "tenant_id": one_of(subnet["project_id"]),
    "vip_address": lambda: f"10.77.{chance.randrange(100, 200)}.{chance.randrange(256)}",
    "default_tls_container_ref": one_of(certificate),
    "tls_container_ref": one_of(certificate),
    "tls_ciphers": one_of("HIGH", "TLS_AES_128_GCM_SHA256"),
    "redirect_url": one_of("http://a.example/%[src]'\"#"),
    "redirect_prefix": one_of("https://a.example"),
    "url_path": one_of("/", "/'\"#$%"),
    "expected_codes": one_of("200", "200-204", "200, 404"),
    "flavor_data": one_of("{}", '{"threads": 2}', '{"threads": -1}'),
    "availability_zone_data": one_of("{}", '{"compute_zone": "a"}'),
}


def is_address(text):
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def furnished(value, name=None):
    if isinstance(value, dict):
        return {key: furnished(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [furnished(item) for item in value]
    if not isinstance(value, str):
        return value
    # Health checks go to members, so each is this host.
    if name in ("address", "monitor_address") and is_address(value):
        return subnet["gateway_ip"]
    return LIKELY[name]() if name in LIKELY and chance.random() < SHARE_OF_REAL_VALUES else value


def is_documented(case):
    """schemathesis also tries the methods that a path does not offer."""
    return case.method.upper() == case.operation.method.upper()


@schemathesis.hook
def before_call(context, case, kwargs):
    case.headers["X-Auth-Token"] = session.headers["X-Auth-Token"]
    case.body = furnished(case.body)
    if not is_documented(case) or chance.random() >= SHARE_OF_REAL_VALUES:
        return
    # A filter seldom matches, and a made-up marker never does.
    for name in set(case.query) - set(chance.sample(sorted(case.query), min(2, len(case.query)))):
        del case.query[name]
    steps, method = case.operation.path.split("/"), case.method.upper()
    for kind, step in zip(steps, steps[1:]):
        name = step.strip("{}")
        if name == step or kind in ("quotas", "orphans") or (kind, method) == ("agents", "DELETE"):
            continue
        is_doomed = method == "DELETE" and name == "id"
        case.path_parameters[name] = fresh(kind) if is_doomed else real(kind)
    # A new load balancer needs one of three fields, and a new pool one of three others. No schema here says so.
    for wrapper, name in ("loadbalancer", "vip_subnet_id"), ("pool", "loadbalancer_id"):
        if method == "POST" and isinstance(case.body, dict) and isinstance(case.body.get(wrapper), dict):
            case.body[wrapper].setdefault(name, LIKELY[name]())


@schemathesis.hook
def after_call(context, case, response):
    method, path = case.method.upper(), case.operation.path
    if not is_documented(case):
        return
    answers[method, path][response.status_code] += 1
    if method == "GET" or response.status_code >= 300:
        return
    # Later requests need a host, room in the quota, and what is kept.
    if method == "PUT" and "/agents/" in path:
        call("PUT", f"{API}/octavia/agents/{case.path_parameters['id']}", {"agent": {"admin_state_up": True}})
    if "/quotas/" in path:
        call("DELETE", f"{API}/lbaas/quotas/{subnet['project_id']}")
    if method == "DELETE" and case.path_parameters.get("id") in kept.values():
        kept.clear()
    if method == "PUT" and path.endswith(("/tree", "/members", "/flavors/{id}", "/availabilityzones/{id}")):
        for kind in set(kept) - {"loadbalancers"}:
            del kept[kind]
    # Now and then all begins anew, so that nothing grows to a limit.
    if "loadbalancers" in kept and chance.random() < 0.02:
        call("DELETE", f"{url_of('loadbalancers')}/{kept['loadbalancers']}?cascade=true")
        kept.clear()


@atexit.register
def save_answers():
    rows = [
        {"method": method, "path": path, "status": status, "count": count}
        for (method, path), counts in answers.items()
        for status, count in counts.items()
    ]
    with open("answers.json", "w") as file:
        json.dump(rows, file)
