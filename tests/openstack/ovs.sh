# shellcheck shell=bash
# Neutron's ML2/OVS: its Open vSwitch agent on each chassis, its L3 agent on `three`, and RabbitMQ.
# shellcheck disable=SC2034,SC2154

backend_settings="[DEFAULT]
service_plugins = router
transport_url = rabbit://guest:guest@$control_address/
rpc_workers = 1
rpc_state_report_workers = 0
interface_driver = openvswitch
enable_metadata_proxy = false
[ml2]
mechanism_drivers = openvswitch
type_drivers = vxlan,flat
project_network_types = vxlan
[ml2_type_vxlan]
vni_ranges = 1:100
[agent]
root_helper = env
tunnel_types = vxlan
[securitygroup]
firewall_driver = openvswitch
[ovs]
datapath_type = netdev
ovsdb_connection = unix:/run/openvswitch/db.sock"
middle=broker

start_broker() {
    printf 'listeners.tcp.1 = %s:5672\nloopback_users = none\n' "$control_address" >rabbitmq.conf
    HOME=$PWD RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_CONFIG_FILE=$PWD/rabbitmq.conf RABBITMQ_ENABLED_PLUGINS_FILE=$PWD/no-plugins \
        RABBITMQ_MNESIA_BASE=$PWD/rabbitmq RABBITMQ_LOGS=- /usr/lib/rabbitmq/bin/rabbitmq-server >>rabbitmq.log 2>&1 &
    pids[broker]=$!
}
stop_broker() { crash broker; }

before_neutron() { start_broker; }

after_neutron() {
    "$venv/bin/neutron-rpc-server" --config-file neutron.conf >>neutron-rpc.log 2>&1 &
}

# start_wiring CHASSIS
start_wiring() {
    local agent agents=(openvswitch) up
    cat >"$1/neutron.conf" <<END
[DEFAULT]
host = $1
state_path = /run/neutron
[ovs]
local_ip = 172.16.0.${chassis_numbers[$1]}
bridge_mappings = ${bridge_mappings[$1]:-}
END
    [ "$1" != three ] || agents+=(l3)
    for agent in "${agents[@]}"; do
        PATH=$venv/bin:$PATH on "$1" "neutron-$agent-agent" --config-file neutron.conf --config-file "$1/neutron.conf" >>"$1/$agent.log" 2>&1 &
    done
    up="[.agents[] | select(.alive and .heartbeat_timestamp >= \"$(date --utc '+%F %T')\")] | length"
    eventually "Neutron's agents run on $1" ${#agents[@]} show "$admin" "$neutron/agents?host=$1" "$up"
}
