# shellcheck shell=bash
# The chassis, on Open vSwitch's userspace datapath. Each has network, mount and PID namespaces of its own.
# `one` and `two` run lbaasd's agents. `three` is the routers' gateway, so that either of the others can be lost.

declare -gA chassis_numbers=([one]=1 [two]=2 [three]=3) chassis_pids
# Only `two` is on the physical network `lab`. The outside world is the address on br-ex.
declare -gA bridge_mappings=([two]=lab:br-lab [three]=public:br-ex) bridge_addresses=([two]=10.9.0.1/24 [three]=203.0.113.1/24)
# On the hosts' own network. The services and the controllers are here.
control_address=198.51.100.254

# on CHASSIS COMMAND...
on() { nsenter --target "${chassis_pids[$1]}" --net --mount --pid --wd="$PWD" "${@:2}"; }

start_hosts_networks() {
    ip link add hosts type bridge && ip link set hosts up
    ip link add tunnels type bridge && ip link set tunnels up
    ip address add "$control_address/24" dev hosts
}

# add_bridge CHASSIS NAME ADDRESS
add_bridge() {
    on "$1" sh -ec "ovs-vsctl --may-exist add-br $2 -- set Bridge $2 datapath_type=netdev
        ip address add $3 dev $2; ip link set $2 up"
}

# Its disk is a folder, which outlasts a loss of power.
start_chassis() {
    local name=$1 number=${chassis_numbers[$1]} holder link
    mkdir -p "$name"
    # As the first process, bash collects the daemons that end.
    unshare --net --mount --pid --fork --mount-proc bash -c 'while sleep 60; do :; done' 2>/dev/null &
    holder=$!
    until chassis_pids[$name]=$(pgrep --parent "$holder" --exact bash); do sleep 0.05; done
    for link in hosts tunnels; do
        ip link add "$link$number" up master "$link" type veth peer name "$link" netns "${chassis_pids[$name]}"
    done
    [ -e "$name/ovs.db" ] || ovsdb-tool create "$name/ovs.db"
    on "$name" sh -ec "mount -t tmpfs tmpfs /run; mkdir /run/openvswitch /run/ovn
        for link in lo hosts tunnels; do ip link set \$link up; done
        ip address add 198.51.100.$number/24 dev hosts
        ovsdb-server $PWD/$name/ovs.db --remote=punix:db.sock --pidfile --detach
        ovs-vsctl --no-wait init
        ovs-vswitchd --disable-system --pidfile --detach --log-file=$PWD/$name/ovs.log
        ovs-vsctl --may-exist add-br br-int -- set Bridge br-int datapath_type=netdev fail_mode=secure" >>chassis.log 2>&1
    add_bridge "$name" br-tunnels "172.16.0.$number/24"
    on "$name" ovs-vsctl --may-exist add-port br-tunnels tunnels
    [ -z "${bridge_mappings[$name]:-}" ] || add_bridge "$name" "${bridge_mappings[$name]#*:}" "${bridge_addresses[$name]}"
    start_wiring "$name"
}

# Its cables go first, so that nothing on it can say goodbye.
cut_power() {
    ip link delete "hosts${chassis_numbers[$1]}"
    ip link delete "tunnels${chassis_numbers[$1]}"
    kill -KILL "${chassis_pids[$1]}"
}

# machine CHASSIS NAME NETWORK ADDRESS: a tenant's server, in a namespace of that name, on a port in the group `open`.
machine() {
    local fields port mac
    # shellcheck disable=SC2154
    fields="\"network_id\": \"$3\", \"project_id\": \"$project\", \"fixed_ips\": [{\"ip_address\": \"$4\"}], \"binding:host_id\": \"$1\""
    # shellcheck disable=SC2154
    [ "$3" = "$plain_network" ] || fields+=", \"security_groups\": [\"$open_group\"]"
    # shellcheck disable=SC2154
    read -r port mac < <(api "$admin" POST "$neutron/ports" "{\"port\": {$fields}}" | jq --raw-output '.port | "\(.id) \(.mac_address)"')
    on "$1" sh -ec "ip netns add $2
        ip link add $2 up type veth peer name eth0 address $mac mtu 1400 netns $2
        ip netns exec $2 sh -ec 'ip address add $4/24 dev eth0; ip link set eth0 up; ip route add default via ${4%.*}.1
            ethtool --offload eth0 tx off'
        ovs-vsctl add-port br-int $2 -- set Interface $2 external_ids:iface-id=$port external_ids:attached-mac=$mac" >/dev/null
}
