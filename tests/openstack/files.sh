# shellcheck shell=bash
# lbaasd's own commands, with a cloud's token.
# shellcheck disable=SC2154

say "apply, with routes and certificates from files"
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=file.example -addext subjectAltName=DNS:file.example -keyout file.key -out file.crt 2>/dev/null
cat >shop.yaml <<END
networks:
  - {name: spare, subnet: 10.8.0.0/24}
load_balancers:
  - name: shop
    subnet: front
    address: 10.1.0.55
    listeners:
      - {port: 80, pool: app, routes: [{match: {path: /other}, pool: other}]}
      - {port: 443, pool: app, certificates: [{certificate: file.crt, key: file.key}]}
    pools:
      - {name: app, monitor: http, members: [{address: 10.2.0.11, port: 8080, subnet: back}]}
      - {name: other, members: [{address: 10.2.0.12, port: 8080, subnet: back}]}
END
# succeeds USER COMMAND...
succeeds() { as "$@" >>client.log && echo 0 || echo $?; }
check "apply succeeds" 0 "$(succeeds alice apply -f shop.yaml)"
check "its network is in Neutron" 10.8.0.0/24 "$(show "$alice" "$neutron/subnets?name=spare" '.subnets[].cidr')"
check "its routes work" "one two" "$(visit front http://10.1.0.55/) $(visit front http://10.1.0.55/other)"
check "its certificate is served" one "$(visit front --cacert file.crt --resolve file.example:443:10.1.0.55 https://file.example/)"
shop=$(show "$alice" "$lbaas/loadbalancers?name=shop" '.loadbalancers[0].id')
generation=$(field_of "$shop" .generation)
check "a second apply changes nothing" "0 $generation" "$(succeeds alice apply -f shop.yaml) $(field_of "$shop" .generation)"
as alice export shop >exported.yaml || true
check "nor does applying what export writes" "0 $generation" "$(succeeds alice apply -f exported.yaml) $(field_of "$shop" .generation)"
check "status and explain work" "0 0" "$(succeeds alice status) $(succeeds alice explain shop)"

say "The dashboard"
HOME=/run TMPDIR=/run chromedriver --port=9515 --silent &
await_service chromedriver $! http://127.0.0.1:9515/status
browser=http://127.0.0.1:9515/session
# browse PATH BODY FILTER: a WebDriver command.
browse() { api "" POST "$browser$1" "$2" | jq --raw-output ".value | ${3:-empty}"; }
browser+=/$(browse "" '{"capabilities": {"alwaysMatch": {"timeouts": {"implicit": 20000},
    "goog:chromeOptions": {"args": ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server"]}}}}' .sessionId)
browse /url '{"url": "http://127.0.0.1:9876/"}'
field=$(browse /element '{"using": "css selector", "value": "[name=token]"}' '.[]')
browse "/element/$field/value" "{\"text\": \"$alice\\n\"}"
eventually "it takes the cloud's token, and shows the load balancer" true \
    browse /execute/sync '{"script": "return document.body.innerText", "args": []}' 'contains("shop") and contains("10.1.0.55")'
api "" DELETE "$browser" >/dev/null

say "ACME"
address=$(float "$shop")
echo '{"pebble": {"listenAddress": "198.51.100.3:14000", "managementListenAddress": "127.0.0.1:15000", "httpPort": 80, "tlsPort": 443,
    "certificate": "pebble.crt", "privateKey": "pebble.key"}}' >pebble.json
on three pebble-challtestsrv -http01= -https01= -tlsalpn01= -defaultIPv6= -defaultIPv4 "$address" -dns01 127.0.0.1:8053 -management 127.0.0.1:8055 >pebble.log 2>&1 &
PEBBLE_VA_NOSLEEP=1 PEBBLE_WFE_NONCEREJECT=0 on three pebble -dnsserver 127.0.0.1:8053 -config pebble.json >>pebble.log 2>&1 &
visit outside --insecure --retry 20 --retry-delay 1 --retry-connrefused --output acme-root.crt https://127.0.0.1:15000/roots/0 2>/dev/null
sed 's/certificates: .*/acme: [shop.example]}/' shop.yaml >acme.yaml
check "apply gets a certificate by ACME, through the floating IP" 0 "$(succeeds alice apply -f acme.yaml)"
check "that is served" one "$(visit outside --cacert acme-root.crt --resolve "shop.example:443:$address" https://shop.example/)"

say "What cannot work in a cloud is refused by name"
# refusal TEXT: what apply says of a file.
refusal() { OS_CLOUD=lbaasd "$program" apply -f - <<<"$1" 2>&1 | tee -a client.log | grep -ci 'inside OpenStack' || true; }
check "a network that is announced by BGP" 1 \
    "$(refusal 'networks: [{name: mine, subnet: 10.8.0.0/24, bgp: {over: [spare], asn: 65001, peers: [{address: 10.8.0.1, asn: 65000}]}}]')"
check "projects in a file" 1 "$(refusal 'projects: [{name: mine}]')"
check "direct server return" 1 "$(refusal "load_balancers: [{name: direct, subnet: $front, listeners: [{port: 80, protocol: tcp, forwarding: direct}]}]")"
check "active-active" 1 "$(refusal "load_balancers: [{name: many, subnet: $front, topology: active_active}]")"
delete_all
