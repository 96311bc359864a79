# shellcheck shell=bash
# Neutron's ML2/OVN. ovs.sh has the same functions and variables for the other backend.
# shellcheck disable=SC2034,SC2154

backend_settings="[DEFAULT]
service_plugins = ovn-router
transport_url = fake://
rpc_workers = 0
router_auto_schedule = false
[ml2]
mechanism_drivers = ovn
type_drivers = geneve,flat
project_network_types = geneve
[ml2_type_geneve]
vni_ranges = 1:100
max_header_size = 38
[ovn]
ovn_nb_connection = tcp:127.0.0.1:6641
ovn_sb_connection = tcp:127.0.0.1:6642
# The userspace datapath of Open vSwitch 3.1 crashes on connections with NAT.
stateless_nat_enabled = true"
# What stands between Neutron and the chassis.
middle=ovn_databases

declare -gA pids

start_ovn_databases() {
    local each kind
    for each in nb:6641 sb:6642; do
        kind=${each%:*}
        [ -e "$kind.db" ] || ovsdb-tool create "$kind.db" "/usr/share/ovn/ovn-$kind.ovsschema"
        ovsdb-server "$kind.db" --remote="ptcp:${each#*:}" --unixctl="/run/$kind.ctl" >>ovn.log 2>&1 &
        pids[$kind]=$!
    done
}
stop_ovn_databases() { crash nb && crash sb; }

before_neutron() {
    start_ovn_databases
    ovn-northd --ovnnb-db tcp:127.0.0.1:6641 --ovnsb-db tcp:127.0.0.1:6642 --unixctl=/run/northd.ctl >>ovn.log 2>&1 &
}
after_neutron() { :; }

# start_wiring CHASSIS
start_wiring() {
    local number=${chassis_numbers[$1]} datapath ids
    ids=("hostname=$1" "system-id=${number}0000000-0000-4000-8000-000000000000" "ovn-remote=tcp:$control_address:6642"
        ovn-bridge-datapath-type=netdev ovn-encap-type=geneve "ovn-encap-ip=172.16.0.$number")
    [ -z "${bridge_mappings[$1]:-}" ] || ids+=("ovn-bridge-mappings=${bridge_mappings[$1]}")
    [ "$1" != three ] || ids+=(ovn-cms-options=enable-chassis-as-gw)
    datapath=$(on "$1" ovs-vsctl --id=@new create Datapath datapath_version=0 -- set Open_vSwitch . datapaths:netdev=@new "${ids[@]/#/external_ids:}")
    # OVN would otherwise give NAT to every connection.
    on "$1" ovs-vsctl set Datapath "$datapath" capabilities:ct_zero_snat=false
    on "$1" ovn-controller --pidfile --detach --monitor --log-file="$PWD/$1/ovn.log" >>ovn.log 2>&1
}
