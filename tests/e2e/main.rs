//! The real binary, real haproxy and real clients. Each test has a network of its own.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod agents;
mod api;
mod balancing;
mod changes;
mod cluster;
mod datagrams;
mod extras;
mod health;
mod high_availability;
mod import;
mod inside_openstack;
mod l7;
mod networking;
mod neutron_lbaas;
mod octavia_cases;
mod open_vswitch;
mod openstack_client;
mod recovery;
mod startup;
mod support;
mod switches;
mod tenants;
mod terraform;
mod tls;
mod trials;
