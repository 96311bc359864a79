"""The work of scripts/check-import. The OS_* variables name the lbaasd, and OS_TOKEN is the Octavia's."""

import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid

# Each with the reason why an import cannot keep it.
UNEQUAL = {
    "vip_port_id": "the VIP has a new port",
    "additional_vips.port_id": "the same port",
    "operating_status": "it is measured anew",
    "serving_status": "the same",
    "serving_status_reason": "the same",
    "updated_at": "only where Octavia has null: lbaasd shows created_at until the first change",
}
PROGRAM, SOURCE, FOLDER = sys.argv[1:]
PROJECT = uuid.uuid4().hex
NEAR, FAR, FOUR, SIX, BACK, BUNDLE = (str(uuid.uuid4()) for _ in range(6))


class Api:
    def __init__(self, url, token=None):
        self.url, self.token = url, token

    def send(self, method, path, body=None):
        headers = {"Content-Type": "application/json", "X-Auth-Token": self.token or "none"}
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers, method=method)
        try:
            return urllib.request.urlopen(request, timeout=120)
        except urllib.error.HTTPError as error:
            sys.exit(f"{method} {path}: {error.code} {error.read().decode()}")

    def get(self, path):
        return next(iter(json.load(self.send("GET", path)).values()))

    def create(self, path, wrapper, **fields):
        return json.load(self.send("POST", path, {wrapper: fields}))[wrapper]

    def settle(self, balancer):
        for _ in range(1200):
            if self.get(f"/loadbalancers/{balancer}")["provisioning_status"] == "ACTIVE":
                return
            time.sleep(0.1)
        sys.exit(f"{balancer} did not become ACTIVE")

    def tree(self, balancer):
        """Every resource of a load balancer by its path, found by following links."""
        found, paths = {}, [f"/loadbalancers/{balancer}"]
        while paths:
            path = paths.pop()
            if path not in found:
                view = found[path] = self.get(path)
                for plural in "listeners", "pools", "l7policies", "members", "rules":
                    parent = path if plural in ("members", "rules") else ""
                    paths += [f"{parent}/{plural}/{link['id']}" for link in view.get(plural, [])]
                paths += [f"/healthmonitors/{it}" for it in [view.get("healthmonitor_id")] if it]
        return found


def prepare_lbaasd():
    """Signs in, and makes what this Octavia has no Neutron or Barbican to show."""
    origin = os.environ["OS_AUTH_URL"].removesuffix("/identity/v3")
    user = {"name": "admin", "password": os.environ["OS_PASSWORD"]}
    auth = {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": {"name": "admin"}}}
    api = Api(origin, Api(origin).send("POST", "/identity/v3/auth/tokens", {"auth": auth}).headers["X-Subject-Token"])
    for network in NEAR, FAR:
        api.create("/network/v2.0/networks?verbatim=true", "network", id=network)
    for subnet, network, cidr in (FOUR, NEAR, "10.8.0.0/24"), (SIX, NEAR, "2001:db8::/64"), (BACK, FAR, "10.9.0.0/24"):
        api.create("/network/v2.0/subnets?verbatim=true", "subnet", id=subnet, network_id=network, cidr=cidr)
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout - -out -".split()
    pem = subprocess.run(command, check=True, capture_output=True).stdout
    body = {"id": BUNDLE, "payload": pem.decode(), "payload_content_type": "text/plain"}
    api.send("POST", "/key-manager/v1/secrets?verbatim=true", body)
    return Api(origin + "/load-balancer/v2/lbaas", api.token)


def pool(name, protocol, algorithm="ROUND_ROBIN", check=None, **more):
    monitor = check and {"healthmonitor": {"delay": 5, "timeout": 4, "max_retries": 2, **check}}
    return {"name": name, "protocol": protocol, "lb_algorithm": algorithm, **(monitor or {}), **more}


def listener(protocol, port, **more):
    return {"protocol": protocol, "protocol_port": port, **more}


def rule(kind, comparison, value, **more):
    return {"type": kind, "compare_type": comparison, "value": value, **more}


def samples(flavor, zone):
    # The no-op certificate manager cannot give an authority, so none is used.
    bundle = f"http://barbican.example/v1/secrets/{BUNDLE}"
    members = [
        {"name": "one", "address": "10.9.0.5", "protocol_port": 80, "subnet_id": BACK, "weight": 7, "tags": ["t"]},
        {"address": "10.8.0.6", "protocol_port": 81, "backup": True, "monitor_address": "10.8.0.7", "monitor_port": 9},
        {"address": "2001:db8::9", "protocol_port": 82, "subnet_id": SIX, "weight": 0, "admin_state_up": False},
    ]
    http = {"type": "HTTP", "url_path": "/up?a=b", "expected_codes": "200-204", "http_method": "HEAD"}
    http |= {"http_version": 1.1, "domain_name": "a.example", "name": "up", "max_retries_down": 5}
    cookie = {"type": "APP_COOKIE", "cookie_name": "sid"}
    app = pool("app", "HTTP", "LEAST_CONNECTIONS", http, members=members, session_persistence=cookie)
    other = pool("other", "HTTP", check={"type": "HTTPS"}, session_persistence={"type": "HTTP_COOKIE"})
    rules = [rule("PATH", "STARTS_WITH", "/api"), rule("HEADER", "REGEX", "^v[12]$", key="X-V", invert=True)]
    policies = [
        {"name": "api", "action": "REDIRECT_TO_POOL", "redirect_pool": {"name": "other"}, "rules": rules},
        {"action": "REDIRECT_TO_URL", "redirect_url": "https://a.example/x", "redirect_http_code": 301},
        {"action": "REDIRECT_PREFIX", "redirect_prefix": "https://b.example", "admin_state_up": False},
        {"action": "REJECT", "description": "no", "rules": [rule("COOKIE", "EQUAL_TO", "1", key="bad")]},
    ]
    tuned = {"connection_limit": 900, "timeout_client_data": 7000, "allowed_cidrs": ["10.0.0.0/8", "2001:db8::/32"]}
    tuned |= {"insert_headers": {"X-Forwarded-For": "true", "X-Forwarded-Port": "False"}, "l7policies": policies}
    web = [listener("HTTP", 80, default_pool={"name": "app"}, **tuned), listener("PROMETHEUS", 9100)]
    yield {"name": "web ü", "description": 'two "kinds"', "tags": ["b", "a"], "pools": [app, other], "listeners": web} | {
        "additional_vips": [{"subnet_id": SIX, "ip_address": "2001:db8::50"}]
    }
    secure = pool("secure", "HTTP", check={"type": "TLS-HELLO"}, tls_enabled=True, tls_container_ref=bundle)
    # In a tree, Octavia answers 500 without these.
    secure |= {"tls_ciphers": "ECDHE-RSA-AES256-GCM-SHA384", "tls_versions": ["TLSv1.2"], "alpn_protocols": ["http/1.1"]}
    tls = {"default_tls_container_ref": bundle, "sni_container_refs": [bundle], "default_pool": secure}
    tls |= {"hsts_max_age": 60, "hsts_preload": True}
    strict = {"default_tls_container_ref": bundle, "tls_versions": ["TLSv1.3"], "alpn_protocols": ["http/1.1"]}
    yield {"name": "tls", "listeners": [listener("TERMINATED_HTTPS", 443, **tls), listener("TERMINATED_HTTPS", 444, **strict)]}
    sticky = {"type": "SOURCE_IP", "persistence_timeout": 30, "persistence_granularity": "255.255.255.0"}
    streams = [
        listener("TCP", 22, default_pool=pool("ssh", "PROXYV2", "SOURCE_IP", {"type": "TCP"}, members=members[:1])),
        listener("HTTPS", 443, default_pool=pool("pass", "HTTPS", check={"type": "PING"}), admin_state_up=False),
        listener("UDP", 53, default_pool=pool("dns", "UDP", check={"type": "UDP-CONNECT"}, session_persistence=sticky)),
        listener("SCTP", 99, default_pool=pool("sig", "SCTP", check={"type": "SCTP"}, members=members[1:2])),
    ]
    yield {"name": "streams", "listeners": streams, "flavor_id": flavor, "availability_zone": zone}
    yield {"admin_state_up": False}


def fill(source, undo):
    """Returns the load balancers' ids. `undo` gets the paths to delete."""

    def add(path, wrapper, **fields):
        view = source.create(path, wrapper, **fields)
        key = view.get("id", view["name"])
        undo.append(f"{path}/{key}")
        return key

    named = {"name": f"import-{PROJECT[:8]}"}
    terms = json.dumps({"loadbalancer_topology": "SINGLE"})
    profile = add("/flavorprofiles", "flavorprofile", provider_name="amphora", flavor_data=terms, **named)
    flavor = add("/flavors", "flavor", flavor_profile_id=profile, **named)
    empty = {"provider_name": "amphora", "availability_zone_data": "{}"}
    profile = add("/availabilityzoneprofiles", "availability_zone_profile", **empty, **named)
    zone = add("/availabilityzones", "availability_zone", availability_zone_profile_id=profile, **named)
    balancers = []
    for number, sample in enumerate(samples(flavor, zone), 50):
        place = {"vip_subnet_id": FOUR, "vip_network_id": NEAR, "vip_address": f"10.8.0.{number}"}
        balancers.append(add("/loadbalancers", "loadbalancer", project_id=PROJECT, **place, **sample))
        source.settle(balancers[-1])
    # A tree in one request cannot have pools with no name.
    for _ in range(2):
        source.create("/pools", "pool", loadbalancer_id=balancers[-1], protocol="TCP", lb_algorithm="ROUND_ROBIN")
        source.settle(balancers[-1])
    return balancers


def comparable(name, value):
    """Links, tags and ranges come in no set order."""
    if name == "additional_vips":
        value = [{key: it for key, it in vip.items() if key != "port_id"} for vip in value]
    is_ordered = name in ("alpn_protocols", "tls_versions") or not isinstance(value, list)
    return value if is_ordered else sorted(json.dumps(it, sort_keys=True) for it in value)


def compare(theirs, ours):
    equal, different = 0, [f"{path} is only on one side" for path in theirs.keys() ^ ours.keys()]
    for path in theirs.keys() & ours.keys():
        for name, value in theirs[path].items():
            if name in UNEQUAL and (name != "updated_at" or value is None):
                continue
            if name in ours[path] and comparable(name, value) == comparable(name, ours[path][name]):
                equal += 1
            else:
                different.append(f"{path}: {name} is {value!r} in Octavia, {ours[path].get(name, 'absent')!r} in lbaasd")
    return equal, different


def main():
    token = os.environ.pop("OS_TOKEN", None)
    source, here, undo = Api(SOURCE.rstrip("/") + "/v2/lbaas", token), prepare_lbaasd(), []
    account = {"auth_type": "admin_token" if token else "none", "auth": {"endpoint": SOURCE, "token": token}}
    with open(f"{FOLDER}/clouds.json", "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        json.dump({"clouds": {"old": account}}, file)
    os.environ["OS_CLIENT_CONFIG_FILE"] = file.name
    try:
        balancers = fill(source, undo)

        def read(api):
            return {path: view for it in balancers for path, view in api.tree(it).items()}

        before = read(source)
        command = [PROGRAM, "import", "--cloud", "old", "--yes", *(f"--only={it}" for it in balancers)]
        subprocess.run(command, check=True)
        imported = read(here)
        equal, different = compare(before, imported)
        if f"0 new, {len(balancers)} there already" not in (again := subprocess.run(command, capture_output=True, text=True).stdout):
            different.append(f"a second run did not find everything in place:\n{again}")
        different += [f"the second run changed {it}" for it in compare(imported, read(here))[1]]
        different += ["the source changed"] * (read(source) != before)
    finally:
        for path in reversed(undo):
            source.send("DELETE", path + "?cascade=true" * path.startswith("/loadbalancers"))
            deadline = time.monotonic() + 60
            while path.startswith("/loadbalancers") and time.monotonic() < deadline:
                if all(it["id"] not in path for it in source.get(f"/loadbalancers?project_id={PROJECT}")):
                    break
                time.sleep(0.2)
    print(*(f"not compared: {name} ({why})" for name, why in UNEQUAL.items()), *sorted(different), sep="\n")
    print(f"{len(before)} resources: {equal} fields equal, {len(different)} different")
    sys.exit(bool(different))


main()
