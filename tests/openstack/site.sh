# shellcheck shell=bash
# lbaasd in the cloud, and the tenant's networks and machines that every part uses.
# shellcheck disable=SC2034,SC2154

lbaas=http://127.0.0.1:9876/load-balancer/v2/lbaas

# start_controller NUMBER: the first is in the catalog.
start_controller() {
    "$program" serve --no-agent --config lbaasd.toml --state-dir "controller$1" --host "controller$1" \
        --listen "127.0.0.$1:9876" --agent-listen "$control_address:988$1" 2>>"controller$1.log" &
    pids[controller$1]=$!
    await_service "controller$1" $! "http://127.0.0.$1:9876/healthcheck"
}

start_agent() {
    on "$1" "$program" agent --config agent.toml --state-dir "$1/state" --host "$1" --switch openstack \
        --controller "$control_address:9881,$control_address:9882" --join-token-file controller1/join-token 2>>"$1/agent.log" &
}

live_agents() { show "$admin" "$lbaas/../octavia/agents" '[.agents[] | select(.alive) | .host] | unique | join(" ")'; }

start_lbaasd() {
    (umask 077 && openssl rand -hex 32 >key)
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=pebble -addext "subjectAltName=IP:198.51.100.3" \
        -addext basicConstraints=CA:FALSE -keyout pebble.key -out pebble.crt 2>/dev/null
    cat >lbaasd.toml <<END
database = "$database/lbaasd"
key_file = "$PWD/key"

[openstack]
cloud = "lbaasd"
clouds_file = "$PWD/clouds.yaml"

[acme]
directory = "https://198.51.100.3:14000/dir"
ca_file = "$PWD/pebble.crt"
END
    echo 'ovs_datapath = "netdev"' >agent.toml
    # The second leads, so that every request passes through a standby.
    start_controller 2
    start_controller 1
    start_agent one
    start_agent two
    eventually "both agents join" "one two" live_agents
}

add_tenants() {
    register load-balancer http://127.0.0.1:9876/load-balancer
    add_project service >/dev/null && add_user lbaasd service admin service
    project=$(add_project one) && add_user alice one member && add_user rita one reader
    add_project two >/dev/null && add_user bob two member
    alice=$(token alice one) rita=$(token rita one) bob=$(token bob two)
}

# `front` and `plain` are for VIPs, with and without port security. `back` has the members, and `office` a client.
# All but `back` are on a router, which leads to `public`.
add_networks() {
    local router subnet chassis
    read -r public_network public < <(network "$admin" 203.0.113.0/24 \
        '"router:external": true, "provider:network_type": "flat", "provider:physical_network": "public"')
    read -r front_network front < <(network "$alice" 10.1.0.0/24 '"mtu": 1400' \
        ', "name": "front", "host_routes": [{"destination": "192.0.2.0/24", "nexthop": "10.1.0.9"}]')
    read -r back_network back < <(network "$alice" 10.2.0.0/24 '"mtu": 1400' \
        ', "name": "back", "allocation_pools": [{"start": "10.2.0.100", "end": "10.2.0.200"}]')
    read -r plain_network plain < <(network "$alice" 10.6.0.0/24 '"mtu": 1400, "port_security_enabled": false' ', "name": "plain"')
    read -r office_network office < <(network "$alice" 10.7.0.0/24 '"mtu": 1400')
    router=$(create "$alice" "$neutron/routers" router "\"external_gateway_info\": {\"network_id\": \"$public_network\"}")
    for subnet in "$front" "$plain" "$office"; do
        api "$alice" PUT "$neutron/routers/$router/add_router_interface" "{\"subnet_id\": \"$subnet\"}" >/dev/null
    done
    open_group=$(create "$alice" "$neutron/security-groups" security_group '"name": "open"')
    create "$alice" "$neutron/security-group-rules" security_group_rule "\"security_group_id\": \"$open_group\", \"direction\": \"ingress\"" >/dev/null
    machine three front "$front_network" 10.1.0.9
    machine three plain "$plain_network" 10.6.0.9
    machine three office "$office_network" 10.7.0.9
    for chassis in one two three; do
        machine "$chassis" member "$back_network" "10.2.0.1${chassis_numbers[$chassis]}"
        on "$chassis" ip netns exec member "$traffic" member "$chassis" >/dev/null 2>&1 &
    done
    for chassis in one two; do
        eventually "the cloud carries traffic to $chassis" "$chassis" visit member "http://10.2.0.1${chassis_numbers[$chassis]}:8080/"
    done
}
