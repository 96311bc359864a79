# shellcheck shell=bash
# What lbaasd keeps in Neutron, certificates from Barbican, who may do what, and import.
# shellcheck disable=SC2154

say "A tenant makes a load balancer with the openstack client"
id=$(client alice loadbalancer create --name web --vip-subnet-id front --vip-address 10.1.0.50 --format value --column id)
listener=$(client alice loadbalancer listener create --name http --protocol HTTP --protocol-port 80 web --format value --column id)
pool=$(client alice loadbalancer pool create --name app --listener http --protocol HTTP --lb-algorithm ROUND_ROBIN --format value --column id)
client alice loadbalancer member create --address 10.2.0.13 --protocol-port 8080 --subnet-id "$back" app >/dev/null
eventually "it becomes ACTIVE" ACTIVE state_of "$id"
check "the next request is served" three "$(visit front http://10.1.0.50/)"
host=$(field_of "$id" .hosts[0])
check "Neutron has a port for it in each subnet" "[\"$front\",\"$back\"]" "$(ports_of "$id" 'sort_by(.fixed_ips[0].ip_address) | map(.fixed_ips[].subnet_id)')"
check "both are the tenant's, and ACTIVE on the host" "$project ACTIVE $host" "$(ports_of "$id" 'map("\(.project_id) \(.status) \(.["binding:host_id"])") | unique[]')"
port=$(show "$alice" "$lbaas/loadbalancers/$id" .loadbalancer.vip_port_id)
check "the tenant finds the VIP's port with the client" "lb-$id" "$(client alice port show "$port" --format value --column device_id)"
check "that port has the group lb-ID alone" "$(show "$admin" "$neutron/security-groups?name=lb-$id" '.security_groups[0].id')" \
    "$(show "$admin" "$neutron/ports/$port" '.port.security_groups[]')"
check "the group opens the listener's port" "IPv4 tcp 80 any" "$(rules_of "$id")"
link=tap${port:0:11}
check "the link has the network's MTU" 1400 "$(on "$host" ip -netns "qlbaas-$id" -json link show "$link" | jq '.[0].mtu')"
check "the namespace has the subnet's host route" 10.1.0.9 "$(on "$host" ip -netns "qlbaas-$id" -json route show 192.0.2.0/24 | jq --raw-output '.[0].gateway')"
check "the interface on br-int has iface-id, attached-mac and iface-status" "br-int $port $(show "$alice" "$neutron/ports/$port" .port.mac_address) active" \
    "$(on "$host" ovs-vsctl iface-to-br "$link" -- get Interface "$link" external_ids:{iface-id,attached-mac,iface-status} | xargs)"
api "$alice" PUT "$lbaas/listeners/$listener" '{"listener": {"allowed_cidrs": ["10.1.0.0/28", "192.0.2.0/24"]}}' >/dev/null
eventually "the group follows allowed_cidrs" "IPv4 tcp 80 10.1.0.0/28, IPv4 tcp 80 192.0.2.0/24" rules_of "$id"

say "Certificates from Barbican"
for name in bundle parts; do
    openssl req -x509 -newkey rsa:2048 -nodes -subj "/CN=$name" -addext subjectAltName=IP:10.1.0.50 -keyout $name.key -out $name.crt 2>/dev/null
done
openssl pkcs12 -export -in bundle.crt -inkey bundle.key -passout pass: -out bundle.p12
secret=$(store bundle.p12)
container=$(api "$alice" POST "$barbican/containers" "{\"type\": \"certificate\", \"secret_refs\": [{\"name\": \"certificate\", \"secret_ref\": \"$(store parts.crt)\"},
    {\"name\": \"private_key\", \"secret_ref\": \"$(store parts.key)\"}]}" | jq --raw-output .container_ref)
tls() { echo "\"protocol\": \"TERMINATED_HTTPS\", \"protocol_port\": $1, \"default_tls_container_ref\": \"$2\""; }
create "$alice" "$lbaas/listeners" listener "\"loadbalancer_id\": \"$id\", \"default_pool_id\": \"$pool\", $(tls 443 "$secret")" >/dev/null
create "$alice" "$lbaas/listeners" listener "\"loadbalancer_id\": \"$id\", \"default_pool_id\": \"$pool\", $(tls 444 "$container")" >/dev/null
eventually "TLS is served with a PKCS#12 secret" three visit front --cacert bundle.crt https://10.1.0.50/
eventually "TLS is served with a container" three visit front --cacert parts.crt https://10.1.0.50:444/

say "Who may do what"
own_group=$(create "$alice" "$neutron/security-groups" security_group '"name": "own"')
brought=$(create "$alice" "$neutron/ports" port "\"network_id\": \"$front_network\", \"fixed_ips\": [{\"subnet_id\": \"$front\"}], \"security_groups\": [\"$own_group\"]")
read -r _ shared < <(network "$admin" 10.3.0.0/24 '"shared": true')
check "another project cannot read it" 403 "$(status "$bob" GET "$lbaas/loadbalancers/$id")"
check "another project cannot delete it" 403 "$(status "$bob" DELETE "$lbaas/loadbalancers/$id?cascade=true")"
check "another project's client lists nothing" "[]" "$(client bob loadbalancer list --format json)"
check "another project cannot use the subnet" "400 vip_subnet_id" "$(attempt "$bob" "\"vip_subnet_id\": \"$front\"")"
check "another project cannot use the port" "400 vip_port_id" "$(attempt "$bob" "\"vip_port_id\": \"$brought\"")"
check "another project cannot use the secret" "400 listeners[0].default_tls_container_ref" \
    "$(attempt "$bob" "\"vip_subnet_id\": \"$shared\", \"listeners\": [{$(tls 443 "$secret")}]")"
check "a shared network can be used" 201 "$(attempt "$bob" "\"vip_subnet_id\": \"$shared\"")"
check "a network that is only external cannot" "400 vip_subnet_id" "$(attempt "$bob" "\"vip_subnet_id\": \"$public\"")"
check "a reader can read" 200 "$(status "$rita" GET "$lbaas/loadbalancers/$id")"
check "a reader cannot write" 403 "$(status "$rita" PUT "$lbaas/loadbalancers/$id" '{"loadbalancer": {"name": "x"}}')"
check "a bad token is refused" 401 "$(status nonsense GET "$lbaas/loadbalancers")"
create "$alice" "$neutron/ports" port "\"network_id\": \"$front_network\", \"fixed_ips\": [{\"ip_address\": \"10.1.0.60\"}]" >/dev/null
check "an address that another port has is a conflict" 409 "$(attempt "$alice" "\"vip_subnet_id\": \"$front\", \"vip_address\": \"10.1.0.60\"")"

read -r _ narrow < <(network "$alice" 10.5.0.0/24 '"mtu": 1200')
stateless=$(create "$alice" "$neutron/security-groups" security_group '"name": "stateless", "stateful": false')
check "a network with too small an MTU is refused" 400 "$(attempt "$alice" "\"vip_subnet_id\": \"$narrow\"")"
check "a stateless group is refused" "400 vip_sg_ids" "$(attempt "$alice" "\"vip_subnet_id\": \"$front\", \"vip_sg_ids\": [\"$stateless\"]")"

for role in global_observer quota_admin; do create "$admin" "$keystone/roles" role "\"name\": \"load-balancer_$role\"" >/dev/null; done
add_user olga two member load-balancer_global_observer && add_user quinn two load-balancer_quota_admin
olga=$(token olga two) quinn=$(token quinn two) quota='{"quota": {"pool": 99}}'
check "a global observer lists another project's" web "$(show "$olga" "$lbaas/loadbalancers?project_id=$project" '.loadbalancers[].name')"
check "a global observer cannot change it" 403 "$(status "$olga" PUT "$lbaas/loadbalancers/$id" '{"loadbalancer": {"name": "x"}}')"
check "a global observer cannot use its subnet" "400 vip_subnet_id" "$(attempt "$olga" "\"vip_subnet_id\": \"$front\"")"
check "a quota administrator sets another project's quota" 202 "$(status "$quinn" PUT "$lbaas/quotas/$project" "$quota")"
check "a global observer reads that quota" 99 "$(show "$olga" "$lbaas/quotas" '.quotas[].pool')"
check "a global observer cannot set it" 403 "$(status "$olga" PUT "$lbaas/quotas/$project" "$quota")"
check "a quota administrator reads no load balancer" 403 "$(status "$quinn" GET "$lbaas/loadbalancers/$id")"

credential=$(create "$alice" "$keystone/users/$(id_named users alice)/application_credentials" application_credential '"name": "narrow", "secret": "secret",
    "access_rules": [{"service": "load-balancer", "method": "GET", "path": "/v2/lbaas/loadbalancers/*"}]')
limited=$(request "" POST "$keystone/auth/tokens" "{\"auth\": {\"identity\": {\"methods\": [\"application_credential\"],
    \"application_credential\": {\"id\": \"$credential\", \"secret\": \"secret\"}}}}" --fail --output /dev/null --write-out '%header{x-subject-token}')
check "an access rule admits what it names" 200 "$(status "$limited" GET "$lbaas/loadbalancers/$id")"
check "it admits no other method" 401 "$(status "$limited" DELETE "$lbaas/loadbalancers/$id?cascade=true")"
check "it admits no other path" 401 "$(status "$limited" GET "$lbaas/loadbalancers/$id/stats")"

say "Two IP versions, a port that is brought, and a pair"
front6=$(create "$alice" "$neutron/subnets" subnet "\"network_id\": \"$front_network\", \"ip_version\": 6, \"cidr\": \"2001:db8::/64\"")
dual=$(create "$alice" "$lbaas/loadbalancers" loadbalancer "\"vip_subnet_id\": \"$front\", \"additional_vips\": [{\"subnet_id\": \"$front6\"}], \"listeners\": [
    {\"protocol\": \"UDP\", \"protocol_port\": 53}, {\"protocol\": \"TCP\", \"protocol_port\": 22, \"allowed_cidrs\": [\"2001:db8:1::/48\"]}]")
eventually "one with two VIPs becomes ACTIVE" ACTIVE state_of "$dual"
check "its one port has both addresses" "[2]" "$(ports_of "$dual" 'map(.fixed_ips | length)')"
check "its group has rules for both" "IPv4 udp 53 any, IPv6 tcp 22 2001:db8:1::/48, IPv6 udp 53 any" "$(rules_of "$dual")"

guest=$(create "$alice" "$lbaas/loadbalancers" loadbalancer "\"vip_port_id\": \"$brought\"")
eventually "one on the tenant's own port becomes ACTIVE" ACTIVE state_of "$guest"
check "it has taken that port" "$brought $(field_of "$guest" .hosts[0])" "$(ports_of "$guest" '.[] | "\(.id) \(.["binding:host_id"])"')"
api "$alice" DELETE "$lbaas/loadbalancers/$guest"
eventually "it is deleted" 404 status "$alice" GET "$lbaas/loadbalancers/$guest"
eventually "the port is back, free and with its old groups" "[\"\",\"\",\"\",true,[\"$own_group\"]]" \
    show "$admin" "$neutron/ports/$brought" '.port | [.device_id, .device_owner, .["binding:host_id"], .admin_state_up, .security_groups]'

disabled=$(web disabled "$front" 10.1.0.71 '"admin_state_up": false')
eventually "one that is made disabled becomes ACTIVE" ACTIVE state_of "$disabled"

profile=$(create "$admin" "$lbaas/flavorprofiles" flavorprofile '"name": "pair", "provider_name": "haproxy", "flavor_data": "{\"loadbalancer_topology\": \"ACTIVE_STANDBY\"}"')
flavor=$(create "$admin" "$lbaas/flavors" flavor "\"name\": \"pair\", \"flavor_profile_id\": \"$profile\"")
pair=$(create "$alice" "$lbaas/loadbalancers" loadbalancer "\"vip_subnet_id\": \"$front\", \"vip_address\": \"10.1.0.70\", \"flavor_id\": \"$flavor\"")
eventually "both copies' ports may use the pair's VIP" '[["10.1.0.70"],["10.1.0.70"]]' \
    ports_of "$pair" 'map(select(.name | contains("vrrp")) | .allowed_address_pairs | map(.ip_address))'
check "the pair's VIP port is unbound and disabled" '["unbound",false]' \
    "$(ports_of "$pair" 'map(select(.name | contains("vrrp") | not) | .["binding:vif_type"], .admin_state_up)')"

say "Moving in from another service on the same networks"
"$program" serve --no-agent --listen 127.0.0.1:9877 --state-dir old 2>old.log &
await_service old $! http://127.0.0.1:9877/healthcheck
old=$(password=$(sed -n 's/.*OS_PASSWORD=//p' old/openrc) keystone=http://127.0.0.1:9877/identity/v3 token admin admin)
echo "  old: {auth_type: admin_token, auth: {endpoint: 'http://127.0.0.1:9877/load-balancer', token: '$old'}}" >>clouds.yaml
# old_one NAME ADDRESS
old_one() {
    create "$old" "http://127.0.0.1:9877/load-balancer/v2/lbaas/loadbalancers?verbatim=true" loadbalancer "\"name\": \"$1\", \"project_id\": \"$project\",
        \"vip_subnet_id\": \"$front\", \"vip_address\": \"$2\", \"listeners\": [{\"protocol\": \"TCP\", \"protocol_port\": 22}], \"prerequisites\": {
        \"networks\": [{\"id\": \"$front_network\"}], \"subnets\": [{\"id\": \"$front\", \"network_id\": \"$front_network\", \"cidr\": \"10.1.0.0/24\"}]}"
}
kept=$(old_one kept 10.1.0.90) crowded=$(old_one crowded 10.1.0.60)
import() { "$program" import --cloud old --to lbaasd --yes 2>&1 | tee -a import.log | grep -cE "$1"; }
check "an import makes both, and names the address that is taken" 3 "$(import '^ACTIVE|10.1.0.60 is taken')"
check "one keeps its id, project and address" "$project 10.1.0.90" "$(ports_of "$kept" '.[] | "\(.project_id) \(.fixed_ips[].ip_address)"')"
check "the other has one port" 1 "$(ports_of "$crowded" length)"
check "a second import finds them there" 1 "$(import '^0 new, 2 there already')"

say "Deleting everything"
check "so far there is something to delete" true "$(leftovers | jq --raw-input 'test("(^| )0 ") | not')"
client alice loadbalancer delete --cascade --wait web
check "the client's delete takes the ports with it" 0 "$(ports_of "$id" length)"
delete_all
api "$alice" DELETE "$neutron/ports/$brought"
api "$alice" DELETE "$neutron/subnets/$front6"
