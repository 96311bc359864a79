# shellcheck shell=bash
# Ports that cannot be bound, and ports that their tenant deletes, takes or disables.
# shellcheck disable=SC2154

# says ID PATTERN: its statuses, if the reason has the pattern.
says() { field_of "$1" "if .status_reason // \"\" | test(\"$2\") then \"\(.provisioning_status) \(.serving_status)\" else .status_reason end"; }
# vip_port_is_new ID OLD_PORT
vip_port_is_new() { field_of "$1" "\"\(.provisioning_status) \(.vip_port_id != \"$2\")\""; }

say "A binding that fails"
read -r _ lab < <(network "$admin" 10.9.0.0/24 '"shared": true, "provider:network_type": "flat", "provider:physical_network": "lab"')
as lbaasd drain two >>client.log
unbound=$(web unbound "$lab" 10.9.0.50)

say "Meanwhile, a tenant meddles"
lost=$(web lost "$front" 10.1.0.56) taken=$(web taken "$front" 10.1.0.57)
eventually "one becomes ACTIVE" ACTIVE state_of "$lost"
eventually "another becomes ACTIVE" ACTIVE state_of "$taken"
check "a neighbour learns its MAC" three "$(visit front http://10.1.0.56/)"
taken_port=$(field_of "$taken" .vip_port_id) old_port=$(field_of "$lost" .vip_port_id)
api "$alice" PUT "$neutron/ports/$taken_port" '{"port": {"device_id": "a-server", "device_owner": "compute:nova"}}' >/dev/null
for port in $(ports_of "$lost" '.[].id'); do api "$alice" DELETE "$neutron/ports/$port"; done
eventually "deleted ports are made again" "ACTIVE true" vip_port_is_new "$lost" "$old_port"
patience=3 eventually "it serves that neighbour at the same address" three visit front http://10.1.0.56/
port=$(field_of "$lost" .vip_port_id)
api "$alice" PUT "$neutron/ports/$port" '{"port": {"fixed_ips": []}}' >/dev/null
eventually "an address that is taken off a port is put back" 10.1.0.56 show "$alice" "$neutron/ports/$port" '.port.fixed_ips[].ip_address'
eventually "it is ACTIVE on that port" "ACTIVE false" vip_port_is_new "$lost" "$port"
api "$alice" PUT "$neutron/ports/$(field_of "$lost" .vip_port_id)" '{"port": {"admin_state_up": false}}' >/dev/null
eventually "a disabled port is enabled again" '[true]' ports_of "$lost" 'map(.admin_state_up) | unique'
eventually "it serves again" three visit front http://10.1.0.56/
eventually "one whose VIP is taken says so" "ERROR NOT_SERVING" says "$taken" "given to another device.*could not be made again"
api "$admin" DELETE "$neutron/ports/$taken_port"
eventually "it gets a new port once the address is free" "ACTIVE true" vip_port_is_new "$taken" "$taken_port"
check "it serves" three "$(visit front http://10.1.0.57/)"

say "A member on a network that the host lacks"
pool=$(field_of "$lost" '.pools[0].id')
create "$alice" "$lbaas/pools/$pool/members" member "\"address\": \"10.9.0.9\", \"protocol_port\": 80, \"subnet_id\": \"$lab\", \"backup\": true" >/dev/null
eventually "the change is an ERROR" ERROR state_of "$lost"

eventually "the failed binding is an ERROR with Neutron's reason" "ERROR NOT_SERVING" says "$unbound" "binding_failed.* on one"
as lbaasd drain two --undo >>client.log
eventually "another host is tried" "ACTIVE two" field_of "$unbound" '"\(.provisioning_status) \(.hosts[0])"'
check "the one that serves is not moved for its member" "one three" "$(field_of "$lost" '.hosts[0]') $(visit front http://10.1.0.56/)"
check "it serves the physical network there" three "$(on two curl --silent --show-error --max-time 2 http://10.9.0.50/)"
delete_all
