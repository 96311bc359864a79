//! From a spec and what the host has, to the missing steps.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;

use super::{Device, HaproxyState, Keepalived, Step, Work};
use crate::dataplane::keepalived::Priority;
use crate::dataplane::{self, Link, RenderError};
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
    steps.extend(before.iter().flat_map(connect));
    steps.extend(proxy_step(&spec.proxy, secrets, proxy)?);
    steps.extend(after.iter().flat_map(connect));
    steps.extend(match dataplane::nftables::forwarding(&spec.proxy)? {
        Some(rules) => (device.rules != Some(rules.objects())).then(|| Step::LoadRules(Arc::new(rules))),
        None => device.rules.is_some().then_some(Step::DropRules),
    });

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
    let steps = keepalived.into_iter().chain([Step::StopProxy]).chain(links).chain([Step::DeleteNamespace]);
    steps.flat_map(with_readings).collect()
}
