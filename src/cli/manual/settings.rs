//! What each setting means. Tests hold the names and the values here against the code that reads them.

use clap::Command;
use lbaasd_core::model::{DefaultQuotas, Limited};

use self::Unset::{Is, Like};
use super::row;

/// What holds when a setting is not given. Values are TOML.
#[derive(Clone, Copy)]
pub enum Unset {
    Is(&'static str),
    /// The default in words, and an example of a value.
    Like(&'static str, &'static str),
}

#[rustfmt::skip]
const MEANINGS: &[(&str, Unset, &str)] = &[
    ("state_dir", Like("", r#""/var/lib/lbaasd""#), "The folder for all of lbaasd's files"),
    ("listen", Is(r#""127.0.0.1:9876""#), "Where the API listens"),
    ("network_listen", Like("", r#""127.0.0.1:9696""#), "Also serves the network API at the root of this address and port"),
    ("tls_certificate", Like("plain HTTP", r#""/etc/lbaasd/api.crt""#), "The API's certificate and its chain. With it, the API speaks only HTTPS"),
    ("tls_key", Like("in the certificate's file", r#""/etc/lbaasd/api.key""#), "That certificate's private key, without a passphrase"),
    ("trusted_proxies", Like("", r#""192.0.2.8,192.0.2.16/28""#), "Proxies in front of the API, whose `X-Forwarded-For` says who is signing in"),
    ("agent_listen", Like("", r#""192.0.2.1:9877""#), "Where other hosts' agents are accepted"),
    ("database", Like("SQLite, in the state folder", r#""postgres://lbaasd:PASSWORD@192.0.2.9/lbaasd""#), "The URL of a PostgreSQL database that several controllers share"),
    ("key_file", Like("`key` in the state folder", r#""/etc/lbaasd/key""#), "The key that those controllers share. A file that is named must exist"),
    ("controller", Like("", r#""192.0.2.1:9877""#), "An agent's controller. Of several, with commas, it finds the one that leads"),
    ("join_token_file", Like("", r#""/etc/lbaasd/join-token""#), "An agent's copy of the controller's `join-token`"),
    ("local_ip", Like("that of the controller's link", r#""192.0.2.11""#), "Where this host's tunnels end"),
    ("switch", Is(r#""bridge""#), "What ports are plugged into: `bridge`, `ovs`, or `openstack` for a cloud's own bridge"),
    ("bridge_mappings", Like("", r#""lan:br-lan,dmz:br-dmz""#), "The bridge by which this host reaches each physical network"),
    ("root_helper", Like("", r#""sudo -n""#), "A command, with arguments and no quoting, that `ovs-vsctl` and `ovs-ofctl` are run through"),
    ("ovs_datapath", Is(r#""system""#), "Open vSwitch's datapath: `system` for the kernel's, or `netdev` for userspace, which needs `ethtool`"),
    ("capacity", Like("what its limits allow", "500"), "How many load balancers this host takes at the most"),
    ("scheduler", Is(r#""least_loaded""#), "How to choose among the hosts that fit: `least_loaded` or `random`"),
    ("host", Like("the machine's name", r#""edge-1""#), "This host's name. It is kept from the first start"),
    ("availability_zone", Like("", r#""east""#), "The zone that this host is in, as a zone profile's `compute_zone` names it"),
    ("haproxy", Like("from `PATH`, or `/usr/sbin`", r#""/usr/local/sbin/haproxy""#), "The haproxy program"),
    ("default_subnet", Is(r#""10.77.0.0/16""#), "The range of a new store's `default` network. It must not clash with the host's routes"),
    ("log_level", Is(r#""info""#), "How much is logged: `error`, `warn`, `info`, `debug` or `trace`"),
    ("log_format", Is(r#""text""#), "How log lines are written: `text`, or `json` for one object a line"),
    ("access_log_to", Like("", r#""/var/log/lbaasd-access.json""#), "Where this host writes every line of its listeners' access logs: a file, `syslog`, `syslog:/PATH/OF/SOCKET` or `syslog:ADDRESS:PORT`"),
    ("token_lifetime", Is("3600"), "How long a token is valid"),
    ("apply_timeout", Is("30"), "How long a change may be pending before it shows as ERROR"),
    ("agent_down_after", Is("5"), "How long an agent may be silent before it counts as down"),
    ("heartbeat_interval", Is("1"), "How often an agent reports that it is alive"),
    ("resync_interval", Is("30"), "How often a host is checked for drift, such as a link deleted by hand"),
    ("dns_servers", Like("the system's, for administrators only", r#"["192.0.2.53:53"]"#), "Where members' names are looked up. With it, tenants may give names too"),
    ("acme.directory", Like("nothing is ordered", r#""https://ca.example/directory""#), "The certificate authority for listeners' `acme`. By naming it, you agree to its terms"),
    ("acme.ca_file", Like("the system's authorities", r#""/etc/lbaasd/acme-ca.crt""#), "What the directory's own certificate is checked against"),
    ("acme.email", Like("", r#""ops@example.com""#), "The contact of each project's account there"),
    ("openstack.cloud", Like("", r#""lbaasd""#), "Runs inside OpenStack, as this cloud of `clouds.yaml`"),
    ("openstack.clouds_file", Like("where clients look", r#""/etc/lbaasd/clouds.yaml""#), "That `clouds.yaml`"),
    ("openstack.integration_bridge", Is(r#""br-int""#), "The cloud's bridge on this host"),
];

/// Each setting's name, default and meaning.
pub fn all() -> impl Iterator<Item = (String, Unset, String)> {
    let quota = |limited| {
        let of_a_new_store = DefaultQuotas::of_a_new_store().limits.remove(&limited).unwrap_or_default();
        let meaning = format!(
            "The default `{limited}` quota of each project but the administrator's. -1 is no limit. A new store has {of_a_new_store}"
        );
        (format!("quotas.{limited}"), Like("the store's", "10"), meaning)
    };
    MEANINGS.iter().map(|&(name, unset, meaning)| (name.into(), unset, meaning.into())).chain(Limited::ALL.map(quota))
}

pub(super) fn table(program: &Command) -> String {
    let hosts = program.get_subcommands().filter(|command| ["serve", "agent"].contains(&command.get_name()));
    let flags: Vec<&str> = hosts.flat_map(Command::get_arguments).filter_map(|argument| argument.get_long()).collect();
    let rows = all().map(|(name, unset, meaning)| {
        let flag = flags.iter().find(|flag| **flag == name.replace('_', "-")).map(|flag| format!("`--{flag}`"));
        let (default, meaning) = match unset {
            Is(value) => (format!("`{value}`"), format!("{meaning}.")),
            Like(words, example) => (words.into(), format!("{meaning}. Example: `{example}`.")),
        };
        row(&[&format!("`{name}`"), &flag.unwrap_or_default(), &default, &meaning])
    });
    format!("| Setting | Flag | Default | Meaning |\n|---|---|---|---|\n{}", rows.collect::<String>())
}

/// The package's configuration: the state folder, and every other setting as a comment.
pub fn commented_file() -> String {
    let mut text = String::from(
        "# lbaasd's settings, in TOML. Remove the '#' before a setting to change it, then restart the unit:\n\
         # traffic goes on meanwhile. Times are in seconds.\n",
    );
    let mut present = String::new();
    for (name, unset, meaning) in all() {
        let (section, key) = name.split_once('.').unwrap_or(("", &name));
        if section != present {
            text += &format!("\n[{section}]\n");
            present = section.into();
        }
        let (mark, note, value) = match unset {
            Like(_, value) if name == "state_dir" => ("", String::new(), value),
            Like("", value) => ("#", "# Default: none. For example:\n".into(), value),
            Like(words, value) => ("#", format!("# Default: {words}. For example:\n"), value),
            Is(value) => ("#", String::new(), value),
        };
        text += &format!("\n# {meaning}.\n{note}{mark}{key} = {value}\n");
    }
    text
}
