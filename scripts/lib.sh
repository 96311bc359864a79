# shellcheck shell=bash
# Shared by the scripts beside it. They run from the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export PATH="$PATH:/usr/sbin:/sbin:$HOME/.cargo/bin"
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# shellcheck disable=SC2034
first_release=fb6ee8006b05fee3650494086fde9459d70cb51d

# The tests that scripts/test leaves to scripts/test-long, by parts of their names. Each takes much CPU time.
# shellcheck disable=SC2034
long_tests=(
    churn:: openstack_client:: terraform::
    kubernetes::faults:: kubernetes::members:: source_ranges_and_affinity annotations_choose_how a_mistake_is_an_event
    the_workload_varies_every_field a_seed_runs_the_same a_trace_is_the_same
)

say() { printf '\n==> %s\n' "$*" >&2; }
die() { printf '%s: %s\n' "$0" "$*" >&2; exit 1; }

# Takes a commit and a folder, and puts the commit's files there.
unpack() {
    git cat-file -e "$1^{commit}" 2>/dev/null || die "this clone lacks $1: run git fetch --unshallow"
    mkdir -p "$2"
    git archive "$1" | tar -x -C "$2"
}

# Takes COMMAND:PACKAGE pairs, and installs the Debian packages whose commands are missing.
need() {
    local pair missing=()
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    [ ${#missing[@]} -eq 0 ] || install_packages "${missing[@]}"
}

install_packages() {
    local as_root=()
    command -v apt-get >/dev/null || die "install these with your package manager, then try again: $*"
    if [ "$(id -u)" -ne 0 ]; then
        command -v sudo >/dev/null || die "ask an administrator to run: apt-get install $*"
        as_root=(sudo)
    fi
    say "Installing with ${as_root[*]:+sudo }apt-get: $*"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

need_to_build() {
    command -v cargo >/dev/null || die "install Rust first: https://rustup.rs"
    need cc:build-essential pkg-config:pkg-config
    pkg-config --exists openssl libpcre2-8 || install_packages libssl-dev libpcre2-dev
}

need_to_serve() {
    need haproxy:haproxy nft:nftables conntrack:conntrack keepalived:keepalived \
        ip:iproute2 unshare:util-linux nsenter:util-linux mount:mount curl:curl
    [ "$(id -u)" -eq 0 ] || unshare --map-root-user --net --mount true ||
        die "this system does not let ordinary users make namespaces: run this as root"
}

# Debian keeps the server's programs off the PATH. Tests start servers of their own.
need_postgresql() {
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || need initdb:postgresql
}

# The programs that the end-to-end tests run.
need_for_tests() {
    need_to_serve
    need_postgresql
    need git:git jq:jq pkill:procps openssl:openssl setpriv:util-linux nghttp:nghttp2-client nghttpd:nghttp2-server \
        ovs-vswitchd:openvswitch-switch ethtool:ethtool chromium:chromium chromedriver:chromium-driver \
        pebble:pebble dnsmasq:dnsmasq-base prometheus:prometheus bird:bird2 vtysh:frr
}

# The clients that the end-to-end tests run.
need_clients() {
    need_python_tool openstack python-openstackclient==10.5.0 python-octaviaclient==3.15.0 python-barbicanclient==7.6.0
    need_python_tool neutron python-neutronclient==7.8.0 'setuptools<80'
    need_python_tool grpc grpcio==1.76.0
    need_conda_tool terraform terraform=1.11 terraform-provider-openstack=1.31.0
    need_kubernetes
}

# A control plane, kube-proxy and kubectl, and what the tests' pods run on.
need_kubernetes() {
    need python3:python3 openssl:openssl
    need_conda_tool kubernetes kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
}

# Takes a name and pinned Python packages, and keeps them in target/tools/NAME.
need_python_tool() {
    local folder="$target/tools/$1"
    shift
    [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || return 0
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    say "Installing with pip, into $folder: $*"
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet "$@"
    echo "$*" >"$folder/installed"
}

# Takes a crate and its version, and keeps its programs in target/tools/CRATE.
need_cargo_tool() {
    local folder="$target/tools/$1"
    [ "$(cat "$folder/installed" 2>/dev/null)" != "$2" ] || return 0
    say "Installing with cargo, into $folder: $*"
    cargo install --quiet --locked --debug --root "$folder" "$1@$2"
    echo "$2" >"$folder/installed"
}

# Takes a name and pinned conda-forge packages, and keeps them in target/tools/NAME.
need_conda_tool() {
    local folder="$target/tools/$1"
    shift
    [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || return 0
    command -v micromamba >/dev/null || die "install micromamba first, for $*: https://mamba.readthedocs.io"
    say "Installing with micromamba, into $folder: $*"
    rm -rf "$folder"
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@" >&2
    echo "$*" >"$folder/installed"
}

# Runs a command in network, mount and PID namespaces of its own, which end with it. Without root
# it also gets a user namespace. LBAASD_OUTER_PID tells it the pid by which to enter them. Cgroups would
# outlive them, so it sees none.
run_isolated() {
    local flags=(--net --mount --pid --kill-child=TERM --mount-proc)
    [ "$(id -u)" -eq 0 ] || flags+=(--map-root-user)
    (LBAASD_OUTER_PID=$BASHPID exec unshare "${flags[@]}" \
        sh -c 'mount -t tmpfs tmpfs /run && ip link set lo up &&
            { [ ! -d /sys/fs/cgroup ] || mount -t tmpfs tmpfs /sys/fs/cgroup; } && exec "$@"' sh "$@") &
    local outer=$!
    # unshare ignores these while it waits, but passes its own death on as SIGTERM.
    trap 'kill -KILL "$outer"; sleep 1; exit 130' INT TERM
    wait "$outer"
}
