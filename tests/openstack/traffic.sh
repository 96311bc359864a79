# shellcheck shell=bash
# Singles and pairs carry HTTP, TLS and UDP from everywhere, and security groups keep out what they should.
# shellcheck disable=SC2154

openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=www.example -addext subjectAltName=DNS:www.example -keyout www.key -out www.crt 2>/dev/null
openssl pkcs12 -export -in www.crt -inkey www.key -passout pass: -out www.p12
secret=$(store www.p12)
profile=$(create "$admin" "$lbaas/flavorprofiles" flavorprofile '"name": "two", "provider_name": "haproxy", "flavor_data": "{\"loadbalancer_topology\": \"ACTIVE_STANDBY\"}"')
create "$admin" "$lbaas/flavors" flavor "\"name\": \"two\", \"flavor_profile_id\": \"$profile\"" >/dev/null

# The client takes seconds to start, so one process reads all the commands.
# commands_for NAME SUBNET ADDRESS [OPTION]
commands_for() {
    local address
    echo "loadbalancer create --name $1 --vip-subnet-id $2 --vip-address $3 ${4:-}"
    echo "loadbalancer pool create --name $1-web --loadbalancer $1 --protocol HTTP --lb-algorithm ROUND_ROBIN"
    echo "loadbalancer pool create --name $1-udp --loadbalancer $1 --protocol UDP --lb-algorithm ROUND_ROBIN"
    for address in 10.2.0.11 10.2.0.12; do
        echo "loadbalancer member create --address $address --protocol-port 8080 --subnet-id $back $1-web"
        echo "loadbalancer member create --address $address --protocol-port 5353 --subnet-id $back $1-udp"
    done
    echo "loadbalancer listener create --name $1-http --protocol HTTP --protocol-port 80 --default-pool $1-web $1"
    echo "loadbalancer listener create --protocol TERMINATED_HTTPS --protocol-port 443 --default-tls-container-ref $secret --default-pool $1-web $1"
    echo "loadbalancer listener create --protocol UDP --protocol-port 53 --default-pool $1-udp $1"
}

# answers FROM ADDRESS: the members that answer two requests of each protocol, or the errors.
answers() {
    local tls=(--cacert www.crt --resolve "www.example:443:$2" https://www.example/)
    {
        for _ in 1 2; do echo "http $(visit "$1" "http://$2/" 2>&1)"; done
        for _ in 1 2; do echo "tls $(visit "$1" "${tls[@]}" 2>&1)"; done
        for _ in 1 2; do echo "udp $(from "$1" "$traffic" udp "$2" 2>&1 | tail -n 1)"; done
    } | sort | xargs -d '\n'
}
everyone="http one http two tls one tls two udp one udp two"

# Each is a name, a subnet with its client, and an address.
cases=("single front 10.1.0.51" "pair front 10.1.0.52 --flavor=two" "plain-single plain 10.6.0.51" "plain-pair plain 10.6.0.52 --flavor=two")
say "Singles and pairs, with and without port security"
for case in "${cases[@]}"; do
    # shellcheck disable=SC2086
    commands_for $case
done | "$target/tools/openstack/bin/python" -c 'import sys; from openstackclient.shell import main
sys.exit(any(main(["--os-cloud", "alice", *line.split()]) for line in sys.stdin))' >>client.log 2>&1
declare -A ids floating
for case in "${cases[@]}"; do
    read -r name neighbour address _ <<<"$case"
    ids[$name]=$(show "$alice" "$lbaas/loadbalancers?name=$name" '.loadbalancers[0].id')
    floating[$name]=$(float "${ids[$name]}")
    eventually "$name becomes ACTIVE" ACTIVE state_of "${ids[$name]}"
    check "$name serves its own subnet" "$everyone" "$(answers "$neighbour" "$address")"
    check "$name serves through a router" "$everyone" "$(answers office "$address")"
    check "$name serves by floating IP" "$everyone" "$(answers outside "${floating[$name]}")"
done

say "Security groups"
# reaches FROM ADDRESS PORT: curl tells a dropped packet from a refused connection.
reaches() { visit "$1" --connect-timeout 1 --output /dev/null "http://$2:$3/" 2>/dev/null && echo served || echo "curl $?"; }
dropped="curl 28"
check "without port security, a port with no listener refuses" "curl 7" "$(reaches plain 10.6.0.51 81)"
check "with it, that port is dropped" "$dropped" "$(reaches front 10.1.0.51 81)"
own_address=$(ports_of "${ids[pair]}" 'map(select(.name | contains("vrrp")))[0].fixed_ips[0].ip_address')
check "a neighbour cannot reach the port on which a pair shares its sessions" "$dropped" "$(reaches front "$own_address" 1025)"
for name in single pair; do
    listener=$(show "$alice" "$lbaas/listeners?name=$name-http" '.listeners[0].id') address=$(field_of "${ids[$name]}" .vip_address)
    api "$alice" PUT "$lbaas/listeners/$listener" '{"listener": {"allowed_cidrs": ["10.7.0.0/24"]}}' >/dev/null
    eventually "$name takes allowed_cidrs" ACTIVE state_of "${ids[$name]}"
    check "it admits that range" served "$(reaches office "$address" 80)"
    eventually "it drops a neighbour" "$dropped" reaches front "$address" 80
    check "it drops the outside" "$dropped" "$(reaches outside "${floating[$name]}" 80)"
done
group=$(create "$alice" "$neutron/security-groups" security_group '"name": "office"')
create "$alice" "$neutron/security-group-rules" security_group_rule "\"security_group_id\": \"$group\", \"direction\": \"ingress\", \"remote_ip_prefix\": \"10.7.0.0/24\"" >/dev/null
guarded=$(web guarded "$front" 10.1.0.53 "\"vip_sg_ids\": [\"$group\"]")
eventually "one with vip_sg_ids becomes ACTIVE" ACTIVE state_of "$guarded"
check "its group admits one range, and drops another" "served, $dropped" "$(reaches office 10.1.0.53 80), $(reaches front 10.1.0.53 80)"

say "A new listener works as soon as it is ACTIVE"
pool=$(show "$alice" "$lbaas/pools?name=single-web" '.pools[0].id')
for port in 8001 8002 8003; do
    create "$alice" "$lbaas/listeners" listener "\"loadbalancer_id\": \"${ids[single]}\", \"protocol\": \"HTTP\", \"protocol_port\": $port, \"default_pool_id\": \"$pool\"" >/dev/null
    eventually "port $port is ACTIVE" ACTIVE state_of "${ids[single]}"
    check "the next connection to it works" served "$(reaches front 10.1.0.51 "$port")"
done
delete_all
