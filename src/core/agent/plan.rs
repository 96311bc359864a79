//! From a spec and what the host has, to the missing steps.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;

use super::{Device, HaproxyState, Keepalived, Step, Work};
use crate::dataplane::keepalived::Priority;
use crate::dataplane::{self, Link, RenderError};
use crate::model::Transport;
use crate::protocol::{Order, PortSpec, ProxySpec, Secrets, Spec};

/// The work that makes a device match `spec`, or removes it. A device that matches needs none.
pub fn plan(
    spec: Option<&Spec>,
    secrets: &Secrets,
    priority: Priority,
    device: &Device,
) -> Result<Vec<Work>, RenderError> {
    let spec = match spec {
        None => return Ok([removal(device), vec![Work::Step(Step::Forget)]].concat()),
        // A v1 pool without a VIP has a host, and nothing on it.
        Some(spec) if spec.ports.is_empty() => {
            return Ok(if *device == Device::default() { Vec::new() } else { removal(device) });
        }
        Some(spec) => spec,
    };
    let proxy = &device.proxy;
    if !device.namespace && proxy.running {
        return Ok(vec![Work::Step(Step::RenameNamespace), Work::Inspect]);
    }
    if device.bgp_routes.is_some() && spec.bgp_routes.is_none() {
        return Ok(vec![Work::Step(Step::WithdrawRoutes), Work::Step(Step::AwaitRouters), Work::Inspect]);
    }
    if device.bgp_routes.is_some() && !can_serve(spec, device) && !planted!(BrokenCopyStaysAnnounced) {
        return Ok(vec![Work::Step(Step::WithdrawRoutes), Work::Inspect]);
    }
    let unwanted = unwanted_addresses(spec, device);
    // An address can take routes and other addresses with it, so the rest is planned afterwards.
    if !unwanted.is_empty() {
        return Ok(vec![Work::Step(Step::DeleteAddresses(unwanted)), Work::Inspect]);
    }
    let mut steps = Vec::from_iter((!device.namespace).then_some(Step::CreateNamespace));
    if !device.drift.is_empty() && !planted!(DriftIsNotMended) {
        steps.push(Step::Mend(device.drift.clone()));
    }
    let link = |port: &PortSpec| device.links.get(&port.link());
    let is_configured = |port: &PortSpec| link(port).is_some_and(|link| matches(link, port));
    // They go before the link is made, so that an agent that dies in between does not take them for right.
    let will_be_made = |name| !device.links.contains_key(&name) && spec.ports.iter().any(|port| port.link() == name);
    let rules_are_stale = device.rules.iter().flat_map(dataplane::nftables::links_of_direct_rules).any(will_be_made);
    steps.extend(rules_are_stale.then_some(Step::DropRules));
    for port in spec.ports.iter().filter(|port| !is_configured(port)) {
        steps.extend(link(port).is_none().then(|| Step::CreateLink(port.link())));
        steps.push(Step::ConfigureLink(port.clone()));
    }
    let link_is_new = !spec.ports.first().is_some_and(is_configured);
    let vips = spec.static_vips();
    // Configuring the link takes them off it, and so does stopping keepalived.
    let has_vips = !link_is_new && device.keepalived == Keepalived::Absent && device.shared_vips.is_superset(&vips);
    let port_without_vips = spec.ports.first().filter(|_| !vips.is_empty() && !has_vips);
    steps.extend(port_without_vips.map(|port| Step::AddVips(port.link(), vips)));
    // The kernel drops a link's routes with its addresses.
    if device.routes != spec.routes || !spec.ports.iter().all(is_configured) {
        steps.push(Step::SetRoutes(spec.routes.clone()));
    }

    let starting = spec.proxy.needs_process() && !proxy.running;
    let connect = |port: &PortSpec| {
        let wired = link(port).is_some_and(|link| link.carrier);
        let wait = (!wired && !planted!(ActiveBeforeWired)).then(|| Step::AwaitCarrier(port.clone()));
        let has_news = !is_configured(port) || port_without_vips == Some(port);
        let announce = (!wired || has_news || starting).then(|| Step::Announce(port.clone()));
        wait.into_iter().chain(announce).filter(|_| port.enabled).collect::<Vec<_>>()
    };
    // Members are reachable before haproxy checks them. But a proxy that has died does not wait
    // for a new member port, which only a controller can have wired.
    let is_restart = starting && proxy.last_good.is_some();
    let awaited_ports = if is_restart { spec.ports.len().min(1) } else { spec.ports.len() };
    let (before, after) = spec.ports.split_at(awaited_ports);
    let mut for_rules = match dataplane::nftables::forwarding(&spec.proxy, &spec.ports)? {
        Some(rules) => {
            (rules_are_stale || device.rules != Some(rules.objects())).then(|| Step::LoadRules(Arc::new(rules)))
        }
        None => (device.rules.is_some() && !rules_are_stale).then_some(Step::DropRules),
    };
    // With no haproxy to start, a new namespace gets its rules while the switch is still wiring its ports.
    steps.extend(for_rules.take_if(|_| !device.namespace && !starting));
    steps.extend(before.iter().flat_map(connect));
    // Where the kernel takes a TCP listener over, haproxy holds the port until the rules are there.
    let hands_over = proxy.running && spec.proxy.forwarded().any(|(_, it)| it.protocol.transport() == Transport::Tcp);
    let mut for_haproxy = proxy_step(&spec.proxy, secrets, proxy)?;
    steps.extend(for_haproxy.take_if(|step| !(hands_over && matches!(step, Step::StopProxy))));
    steps.extend(after.iter().flat_map(connect));
    steps.extend(for_rules);
    steps.extend(for_haproxy);

    // Last, so that a copy can serve before it can get the VIPs.
    let mut election = None;
    match dataplane::keepalived::render(spec, priority)? {
        Some(vrrp) if link_is_new || !matches!(device.keepalived, Keepalived::Running(_)) => {
            election = vrrp.vips.first().copied().map(Step::AwaitElection);
            steps.push(Step::RunKeepalived(Arc::new(vrrp)));
        }
        // First, as another step may take long, and a cut may be about to heal.
        Some(vrrp) if device.keepalived != Keepalived::Running(vrrp.text.clone()) => {
            steps.insert(0, Step::ReloadKeepalived(Arc::new(vrrp)))
        }
        None if device.keepalived != Keepalived::Absent => steps.insert(0, Step::StopKeepalived),
        _ => {}
    }

    let new_routes = spec.bgp_routes.clone().filter(|_| device.bgp_routes != spec.bgp_routes).map(Step::AnnounceRoutes);
    // Otherwise it would give a client another member than the other copies have, and they would learn that.
    let shares_sessions = spec.proxy.siblings.as_ref().is_some_and(|siblings| !siblings.others.is_empty())
        && spec.proxy.pools.values().any(|pool| pool.options.persistence.is_some());
    steps.extend((starting && shares_sessions && new_routes.is_some()).then_some(Step::AwaitSessions));
    let place = if planted!(RoutesComeBeforeTheCopy) { 0 } else { steps.len() };
    steps.splice(place..place, new_routes);

    let unwanted = device.links.keys().filter(|name| spec.ports.iter().all(|port| port.link() != **name));
    steps.extend(unwanted.cloned().map(Step::DeleteLink));
    // Only now, since the link of a single that is turning into a pair would still answer for the VIPs.
    steps.extend(election);
    // A reading lets go of the old processes that have no client left, so only busy ones count towards their limit.
    let reloads = proxy.running && steps.iter().any(|step| matches!(step, Step::StartOrReloadProxy(..)));
    Ok(reloads.then_some(Work::Measure).into_iter().chain(steps.into_iter().flat_map(with_readings)).collect())
}

/// The work that replaces the order on the host's disk. A move is announced first, so an agent that dies before that does it again.
pub fn saving(saved: Option<&Order>, order: &Arc<Order>) -> Vec<Work> {
    if saved.is_some_and(|saved| saved.stamp == order.stamp) {
        return Vec::new();
    }
    let was_staged = saved.and_then(|saved| saved.spec.as_ref()).is_some_and(|spec| spec.staged);
    let announcements = serving_ports(order).filter(|_| was_staged).map(Step::AnnounceArrival);
    announcements.chain([Step::Save(order.clone())]).map(Work::Step).collect()
}

/// Those that should get traffic.
pub fn serving_ports(order: &Order) -> impl Iterator<Item = PortSpec> {
    let ports = order.spec.iter().filter(|spec| !spec.staged).flat_map(|spec| &spec.ports);
    ports.filter(|port| port.enabled).cloned()
}

/// Addresses that can go without their link being configured anew, which would take a pair's VIPs from it.
fn unwanted_addresses(spec: &Spec, device: &Device) -> BTreeSet<IpNet> {
    let wanted: BTreeSet<IpNet> = spec.ports.iter().flat_map(PortSpec::address_set).collect();
    let links = spec.ports.iter().filter_map(|port| device.links.get(&port.link()).filter(|link| link.carries(port)));
    let mut unwanted: BTreeSet<IpNet> = links.flat_map(|link| link.addresses.difference(&wanted)).copied().collect();
    // A VIP that keepalived still has in its configuration is left to it, or it would give all of them up.
    let is_keepaliveds = |address: IpNet| match &device.keepalived {
        // After an interrupted reload its configuration is not known.
        Keepalived::Running(config) if config.is_empty() => true,
        Keepalived::Running(config) => config.split_whitespace().any(|word| word == address.to_string()),
        Keepalived::Stopped => true,
        Keepalived::Absent => false,
    };
    let static_vips = spec.static_vips();
    let shared = device.shared_vips.difference(&static_vips).copied().map(IpNet::from);
    unwanted.extend(shared.filter(|address| !is_keepaliveds(*address)));
    unwanted
}

/// Whether clients that are routed to it get an answer, if not yet from the newest spec.
fn can_serve(spec: &Spec, device: &Device) -> bool {
    let is_wired = |port: &PortSpec| device.links.get(&port.link()).is_some_and(|link| link.carrier && link.up);
    let proxy_has_died = !device.proxy.running && device.proxy.last_good.is_some();
    spec.ports.first().is_some_and(is_wired)
        && device.shared_vips.is_superset(&spec.static_vips())
        && (device.proxy.running || device.rules.is_some())
        && !proxy_has_died
}

fn matches(link: &Link, port: &PortSpec) -> bool {
    link.carries(port) && link.addresses == port.address_set()
}

fn proxy_step(spec: &ProxySpec, secrets: &Secrets, proxy: &HaproxyState) -> Result<Option<Step>, RenderError> {
    if !spec.needs_process() {
        return Ok((*proxy != HaproxyState::default()).then_some(Step::StopProxy));
    }

    let is_known = !proxy.interrupted || planted!(TrustAnInterruptedChange);
    let loaded = proxy.last_good.as_deref().filter(|_| proxy.running && is_known);
    // The same text from another spec is still recorded, or a fallback would restore the old one.
    if loaded.is_some_and(|loaded| loaded.spec == *spec) {
        return Ok(None);
    }
    let wanted = Arc::new(dataplane::haproxy::render(spec)?);
    Ok(Some(match loaded.and_then(|loaded| dataplane::haproxy::runtime_changes(&loaded.spec, spec)) {
        Some(runtime_changes) => Step::UpdateAtRuntime(wanted, runtime_changes, secrets.clone()),
        None => Step::StartOrReloadProxy(wanted, secrets.clone()),
    }))
}

fn with_readings(step: Step) -> Vec<Work> {
    match step {
        // A process or a table takes its counters with it.
        Step::StopProxy | Step::DropRules => vec![Work::Measure, Work::Step(step)],
        // By the time that a pair is ACTIVE, it is known which copy won.
        Step::AwaitElection(_) => vec![Work::Step(step), Work::Measure],
        _ => vec![Work::Step(step)],
    }
}

/// Links go before their namespace: the kernel frees a namespace late, and the names with it.
fn removal(device: &Device) -> Vec<Work> {
    let links = device.links.keys().cloned().map(Step::DeleteLink);
    let keepalived = (device.keepalived != Keepalived::Absent).then_some(Step::StopKeepalived);
    let withdrawal = device.bgp_routes.is_some().then_some(Step::WithdrawRoutes);
    let steps =
        withdrawal.into_iter().chain(keepalived).chain([Step::StopProxy]).chain(links).chain([Step::DeleteNamespace]);
    steps.flat_map(with_readings).collect()
}
