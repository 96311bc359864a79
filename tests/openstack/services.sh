# shellcheck shell=bash
# The cloud of scripts/openstack: Keystone, Neutron, Barbican and PostgreSQL, on loopback.
# Its files go in the current folder.

unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY "${!OS_@}"
venv=${target:?}/tools/cloud
keystone=http://127.0.0.1:5000/v3 neutron=http://127.0.0.1:9696/v2.0 barbican=http://127.0.0.1:9311/v1
password=$(openssl rand -hex 16) database=postgresql://postgres@127.0.0.1
declare -gA pids

request() { curl --silent --show-error --header "X-Auth-Token: $1" --request "$2" "$3" ${4:+--header Content-Type:application/json --data "$4"} "${@:5}"; }
# status TOKEN METHOD URL [BODY]: the answer goes to the file 'answer'.
status() { request "$1" "$2" "$3" "${4:-}" --output answer --write-out '%{http_code}'; }

# api TOKEN METHOD URL [BODY]: prints the answer, which must be a success.
api() {
    local answer
    answer=$(request "$1" "$2" "$3" "${4:-}" --fail-with-body) || die "$2 $3: $answer"
    printf %s "$answer"
}

# create TOKEN URL WRAPPER FIELDS: prints the id.
create() { api "$1" POST "$2" "{\"$3\": {$4}}" | jq --exit-status --raw-output ".$3.id"; }
id_named() { api "$admin" GET "$keystone/$1?name=$2" | jq --exit-status --raw-output ".$1[0].id"; }
add_project() { create "$admin" "$keystone/projects" project "\"name\": \"$1\""; }

# token USER PROJECT
token() {
    request "" POST "$keystone/auth/tokens" "{\"auth\": {\"scope\": {\"project\": {\"name\": \"$2\", \"domain\": {\"id\": \"default\"}}},
        \"identity\": {\"methods\": [\"password\"], \"password\": {\"user\": {\"name\": \"$1\", \"domain\": {\"id\": \"default\"}, \"password\": \"$password\"}}}}}" \
        --fail --output /dev/null --write-out '%header{x-subject-token}'
}

# add_user NAME PROJECT ROLE...: it also becomes a cloud in clouds.yaml.
add_user() {
    local user role
    user=$(create "$admin" "$keystone/users" user "\"name\": \"$1\", \"password\": \"$password\"")
    for role in "${@:3}"; do
        api "$admin" PUT "$keystone/projects/$(id_named projects "$2")/users/$user/roles/$(id_named roles "$role")"
    done
    echo "  $1: {auth: {auth_url: '$keystone', username: $1, password: '$password', project_name: $2, user_domain_id: default, project_domain_id: default}}" >>clouds.yaml
}

# register TYPE URL
register() {
    local service
    service=$(create "$admin" "$keystone/services" service "\"type\": \"$1\", \"name\": \"$1\"")
    create "$admin" "$keystone/endpoints" endpoint "\"service_id\": \"$service\", \"interface\": \"public\", \"region_id\": \"RegionOne\", \"url\": \"$2\"" >/dev/null
}

# await_service NAME PID URL
await_service() {
    local deadline=$((SECONDS + 180))
    until curl --silent --output /dev/null "$3"; do
        if ! kill -0 "$2" 2>/dev/null || ((SECONDS > deadline)); then die "$1 did not start: see $PWD/$1.log"; fi
        sleep 0.2
    done
}

# serve NAME PORT: runs the application of NAME_app.py in the background.
serve() {
    HOME=$PWD TMPDIR=/run ASGI_WORKERS=1 OS_KEYSTONE_CONFIG_DIR=$PWD OS_NEUTRON_CONFIG_DIR=$PWD OS_NEUTRON_CONFIG_FILES=neutron.conf \
        "$venv/bin/gunicorn" --bind "127.0.0.1:$2" --timeout 180 "$1_app:application" >>"$1.log" 2>&1 &
    pids[$1]=$!
}

start_neutron() {
    serve neutron 9696
    await_service neutron "${pids[neutron]}" "$neutron"
}

start_keystone() {
    serve keystone 5000
    await_service keystone "${pids[keystone]}" "$keystone"
}

# crash NAME: kills a service and its worker, whatever they are doing.
crash() {
    local workers
    mapfile -t workers < <(pgrep --parent "${pids[$1]}")
    kill -KILL "${pids[$1]}" "${workers[@]}"
    wait "${pids[$1]}" 2>/dev/null || true
}

# PostgreSQL refuses to run as root. Without jit=off, Neutron takes half a minute to show a port as ACTIVE.
start_postgresql() {
    local bin as_other=(unshare --map-user=65534 --map-group=65534)
    for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
    (
        cd /run || exit
        "${as_other[@]}" initdb --no-sync --locale=C --encoding UTF8 --username postgres --auth trust postgresql
        "${as_other[@]}" pg_ctl --pgdata postgresql --wait --options '-c jit=off -c fsync=off -k /run/postgresql' start
        for name in neutron lbaasd; do createdb --host 127.0.0.1 --username postgres "$name"; done
    ) >postgresql.log 2>&1
}

write_settings() {
    local common="[keystone_authtoken]
www_authenticate_uri = $keystone
auth_url = $keystone
auth_type = password
username = admin
password = $password
project_name = admin
user_domain_id = default
project_domain_id = default
interface = public"
    cat >keystone.conf <<END
[DEFAULT]
transport_url = fake://
[database]
connection = sqlite:///$PWD/keystone.db
[identity]
password_hash_rounds = 4
[fernet_tokens]
key_repository = $PWD/fernet
[fernet_receipts]
key_repository = $PWD/fernet
[credential]
key_repository = $PWD/credential
END
    cat >neutron.conf <<END
[DEFAULT]
state_path = $PWD
core_plugin = ml2
api_paste_config = $venv/etc/neutron/api-paste.ini
dhcp_agent_notification = false
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
[database]
connection = ${database/:/+psycopg2:}/neutron
[oslo_concurrency]
lock_path = $PWD/lock
[ml2]
extension_drivers = port_security
${backend_settings:?}
$common
END
    mkdir .barbican
    cat >.barbican/barbican.conf <<END
[DEFAULT]
host_href = ${barbican%/v1}
db_auto_create = true
[database]
connection = sqlite:///$PWD/barbican.db
[simple_crypto_plugin]
kek = $(openssl rand -base64 32 | tr +/ -_)
[oslo_policy]
enforce_new_defaults = true
enforce_scope = true
$common
END
    cat >barbican.ini <<END
[composite:main]
use = egg:Paste#urlmap
/v1: api
[pipeline:api]
pipeline = authtoken context microversion application
[app:application]
paste.app_factory = barbican.api.app:create_main_app
[filter:context]
paste.filter_factory = barbican.api.middleware.context:ContextMiddleware.factory
[filter:microversion]
paste.filter_factory = barbican.api.middleware.microversion:MicroversionMiddleware.factory
[filter:authtoken]
paste.filter_factory = keystonemiddleware.auth_token:filter_factory
END
    # They would take gunicorn's arguments for their own.
    printf 'import sys\nsys.argv[1:] = []\nfrom %s.wsgi.api import application\n' keystone >keystone_app.py
    printf 'import sys\nsys.argv[1:] = []\nfrom %s.wsgi.api import application\n' neutron >neutron_app.py
    # Without it, a list of ports fails if it is the first thing that Neutron is asked.
    echo 'import neutron.db.models.port_forwarding, sqlalchemy.orm; sqlalchemy.orm.configure_mappers()' >>neutron_app.py
    # Barbican's own entry point reads only from /etc.
    printf 'import barbican.api.app\nfrom paste.deploy import loadapp\napplication = loadapp("config:%s")\n' "$PWD/barbican.ini" >barbican_app.py
    echo clouds: >clouds.yaml
}

make_databases() {
    # Neutron's migrations no longer run on PostgreSQL.
    "$venv/bin/python" - >neutron.log 2>&1 <<END &
import sqlalchemy
from oslo_service import backend
backend.init_backend(backend.BackendType.THREADING)
from neutron.db.migration.models import head
head.get_metadata().create_all(sqlalchemy.create_engine("${database/:/+psycopg2:}/neutron"))
END
    local tables=$! manage=("$venv/bin/keystone-manage" --config-file keystone.conf) owner=(--keystone-user "$(id -u)" --keystone-group "$(id -g)")
    python3 -c 'import sqlite3; sqlite3.connect("keystone.db").execute("pragma journal_mode=wal")'
    {
        "${manage[@]}" db_sync
        "${manage[@]}" fernet_setup "${owner[@]}"
        "${manage[@]}" bootstrap --bootstrap-password "$password" --bootstrap-region-id RegionOne --bootstrap-public-url "$keystone"
    } >keystone.log 2>&1
    wait "$tables"
}

start_cloud() {
    start_hosts_networks
    before_neutron
    write_settings
    start_postgresql
    make_databases
    serve barbican 9311
    serve neutron 9696
    start_keystone
    await_service neutron "${pids[neutron]}" "$neutron"
    after_neutron
    await_service barbican "${pids[barbican]}" "$barbican"
    admin=$(token admin admin)
    register network "${neutron%/v2.0}"
    register key-manager "${barbican%/v1}"
    # The migrations would have given every new security group this rule.
    for version in 4 6; do
        create "$admin" "$neutron/default-security-group-rules" default_security_group_rule "\"direction\": \"egress\",
            \"ethertype\": \"IPv$version\", \"used_in_default_sg\": true, \"used_in_non_default_sg\": true" >/dev/null
    done
    for chassis in one two three; do start_chassis "$chassis"; done
}
