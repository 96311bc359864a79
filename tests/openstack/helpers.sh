# shellcheck shell=bash
# What the parts of scripts/openstack share.
# shellcheck disable=SC2154

passed=0 failed=0
# check WHAT EXPECTED FOUND
check() {
    if [ -n "$2" ] && [ "$2" = "$3" ]; then
        passed=$((passed + 1)) && echo "ok      $1"
    else
        failed=$((failed + 1)) && echo "FAILED  $1: expected '$2', found '${3//$'\n'/ }'"
    fi
}

# eventually WHAT EXPECTED COMMAND...
eventually() {
    local what=$1 expected=$2 found deadline=$((SECONDS + ${patience:-60}))
    shift 2
    until found=$("$@" 2>&1 || true) && [ "$found" = "$expected" ] || ((SECONDS > deadline)); do sleep 0.2; done
    check "$what" "$expected" "$found"
}

client() { "$target/tools/openstack/bin/openstack" --os-cloud "$@" 2>>client.log; }
# show TOKEN URL FILTER
show() { api "$1" GET "$2" | jq --raw-output --compact-output "$3"; }
state_of() { show "$alice" "$lbaas/loadbalancers/$1" .loadbalancer.provisioning_status; }
ports_of() { show "$admin" "$neutron/ports?device_id=lb-$1" ".ports | $2"; }
rules_of() {
    show "$admin" "$neutron/security-groups?name=lb-$1" '[.security_groups[].security_group_rules[] | select(.direction == "ingress")
        | "\(.ethertype) \(.protocol) \(.port_range_min // "any") \(.remote_ip_prefix // "any")"] | sort | join(", ")'
}
# attempt TOKEN FIELDS: the status of a request for a load balancer, and the field that a refusal names.
attempt() {
    status "$1" POST "$lbaas/loadbalancers" "{\"loadbalancer\": {$2}}"
    jq --join-output '.faultstring // "" | capture("^Invalid input: .(?<field>[a-z_0-9.\\[\\]]+)") | " " + .field' answer
}
# network TOKEN CIDR NETWORK_FIELDS SUBNET_FIELDS: prints the ids of both.
network() {
    local id
    id=$(create "$1" "$neutron/networks" network "$3")
    echo "$id $(create "$1" "$neutron/subnets" subnet "\"network_id\": \"$id\", \"ip_version\": 4, \"cidr\": \"$2\"${4:-}")"
}
# visit FROM CURL_ARGUMENT...: from a machine on `three`, or from `outside`.
visit() { from "$1" curl --silent --show-error --max-time 2 "${@:2}"; }
from() { if [ "$1" = outside ]; then on three "${@:2}"; else on three ip netns exec "$@"; fi; }
field_of() { show "$alice" "$lbaas/loadbalancers/$1" ".loadbalancer | $2"; }
# as USER COMMAND...: one of lbaasd's own commands.
as() { OS_CLOUD=$1 "$program" "${@:2}" 2>>client.log; }

# at_most WHAT LIMIT FOUND: in milliseconds.
at_most() { check "$1 for $3 ms, and may for $2" true "$([ "$3" -le "$2" ] && echo true)"; }

# web NAME SUBNET ADDRESS [FIELDS]: prints the id of a new load balancer with one HTTP member, which is on `three`.
web() {
    create "$alice" "$lbaas/loadbalancers" loadbalancer "\"name\": \"$1\", \"vip_subnet_id\": \"$2\", \"vip_address\": \"$3\"${4:+, $4},
        \"listeners\": [{\"protocol\": \"HTTP\", \"protocol_port\": 80, \"default_pool\": {\"name\": \"app\", \"protocol\": \"HTTP\",
        \"lb_algorithm\": \"ROUND_ROBIN\", \"members\": [{\"address\": \"10.2.0.13\", \"protocol_port\": 8080, \"subnet_id\": \"$back\"}]}}]"
}

# float ID: prints the floating IP that it gives to a load balancer.
float() {
    api "$alice" POST "$neutron/floatingips" "{\"floatingip\": {\"floating_network_id\": \"$public_network\",
        \"port_id\": \"$(field_of "$1" .vip_port_id)\"}}" | jq --raw-output .floatingip.floating_ip_address
}

delete_all() {
    local id
    for id in $(show "$admin" "$lbaas/loadbalancers" '.loadbalancers[].id'); do api "$admin" DELETE "$lbaas/loadbalancers/$id?cascade=true"; done
    eventually "every load balancer is deleted" 0 show "$admin" "$lbaas/loadbalancers" '.loadbalancers | length'
    patience=${1:-} eventually "nothing of lbaasd's is left in Neutron or on br-int" "0 ports, 0 groups, 0 interfaces" leftovers
}

store() {
    api "$alice" POST "$barbican/secrets" "{\"payload\": \"$(base64 --wrap 0 "$1")\", \"payload_content_encoding\": \"base64\",
        \"payload_content_type\": \"application/octet-stream\"}" | jq --raw-output .secret_ref
}
leftovers() {
    echo "$(show "$admin" "$neutron/ports" '[.ports[] | select(.device_owner == "Octavia" or (.name | startswith("octavia")))] | length') ports," \
        "$(show "$admin" "$neutron/security-groups" '[.security_groups[] | select(.name | startswith("lb-"))] | length') groups," \
        "$(for chassis in one two three; do on "$chassis" ovs-vsctl list-ports br-int; done | grep -c ^tap || true) interfaces"
}
