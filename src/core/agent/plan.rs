//! From a spec and what the host has, to the missing steps.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;

use super::{Device, HaproxyState, Keepalived, Step, Work};
use crate::dataplane::keepalived::Priority;
use crate::dataplane::{self, Link, RenderError};
use crate::model::Transport;
use crate::protocol::{BgpRoutes, LinkName, Order, PortSpec, ProxySpec, Secrets, Siblings, Spec};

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
    if !device.namespace && device.proxy.running {
        return Ok(vec![Work::Step(Step::RenameNamespace), Work::Inspect]);
    }
    // It would keep the old namespace serving, and could later be taken for one that runs in the new one.
    if !device.namespace && matches!(device.keepalived, Keepalived::Running(_)) {
        return Ok(vec![Work::Step(Step::StopKeepalived), Work::Inspect]);
    }
    if device.bgp_routes.is_some() && spec.bgp_routes.is_none() {
        return Ok(vec![Work::Step(Step::WithdrawRoutes), Work::Step(Step::AwaitRouters), Work::Inspect]);
    }
    if device.bgp_routes.is_some() && !can_serve(spec, device) && !planted!(BrokenCopyStaysAnnounced) {
        return Ok(vec![Work::Step(Step::WithdrawRoutes), Work::Inspect]);
    }
    let replaces_first_link = replaces_first_link(spec, device);
    let unwanted = unwanted_addresses(spec, device, replaces_first_link);
    // An address can take routes and other addresses with it, so the rest is planned afterwards.
    if !unwanted.is_empty() {
        return Ok(vec![Work::Step(Step::DeleteAddresses(unwanted)), Work::Inspect]);
    }

    let mut planner = Planner { spec, device, replaces_first_link, steps: Vec::new() };
    planner.make_network();
    planner.start_serving(secrets)?;
    // Last, so that a copy can serve before it can get the VIPs.
    let election = planner.run_keepalived(priority)?;
    planner.announce_routes();
    planner.delete_unwanted_links();
    // Only now, since the link of a single that is turning into a pair would still answer for the VIPs.
    planner.steps.extend(election);
    Ok(planner.into_work())
}

/// Collects the steps for a device that is to have ports.
struct Planner<'a> {
    spec: &'a Spec,
    device: &'a Device,
    replaces_first_link: bool,
    steps: Vec<Step>,
}

impl<'a> Planner<'a> {
    /// The namespace, with its links, addresses and routes.
    fn make_network(&mut self) {
        let Self { spec, device, .. } = *self;
        self.steps.extend((!device.namespace).then_some(Step::CreateNamespace));
        if !device.drift.is_empty() && !planted!(DriftIsNotMended) {
            self.steps.push(Step::Mend(device.drift.clone()));
        }
        // They go before the link is made, so that an agent that dies in between does not take them for right.
        if rules_are_stale(spec, device) {
            self.steps.push(Step::DropRules);
        }
        let unconfigured = Vec::from_iter(spec.ports.iter().filter(|port| !self.is_configured(port)));
        for port in &unconfigured {
            if self.link(port).is_none() {
                self.steps.push(Step::CreateLink(port.link()));
            }
            self.steps.push(Step::ConfigureLink((*port).clone()));
        }
        if let Some(port) = self.port_without_vips() {
            self.steps.push(Step::AddVips(port.link(), spec.static_vips()));
        }
        if !self.replaces_first_link {
            self.set_routes();
        }
    }

    fn set_routes(&mut self) {
        // The kernel drops a link's routes with its addresses.
        if self.device.routes != self.spec.routes || !self.spec.ports.iter().all(|port| self.is_configured(port)) {
            self.steps.push(Step::SetRoutes(self.spec.routes.clone()));
        }
    }

    /// Gets the ports wired, haproxy run and the kernel's rules loaded, in the order that loses no client.
    fn start_serving(&mut self, secrets: &Secrets) -> Result<(), RenderError> {
        let Self { spec, device, .. } = *self;
        let mut for_rules = self.rules_step()?;
        let mut for_haproxy = proxy_step(&spec.proxy, secrets, &device.proxy)?;
        // Members are reachable before haproxy checks them. But a proxy that has died does not wait
        // for a new member port, which only a controller can have wired.
        let is_restart = self.starts_haproxy() && device.proxy.last_good.is_some();
        let awaited_ports = if is_restart { spec.ports.len().min(1) } else { spec.ports.len() };
        let (before, after) = spec.ports.split_at(awaited_ports);
        // Where the kernel takes a TCP listener over, haproxy holds the port until the rules are there.
        let forwards_tcp = spec.proxy.forwarded().any(|(_, it)| it.protocol.transport() == Transport::Tcp);
        let stops_last = device.proxy.running && forwards_tcp && matches!(for_haproxy, Some(Step::StopProxy));

        // With no haproxy to start, a new namespace gets its rules while the switch is still wiring its ports.
        if !device.namespace && !self.starts_haproxy() {
            self.steps.extend(for_rules.take());
        }
        self.connect(before);
        // Only now, since replies to clients beyond the subnet must leave by the old link until the new one is wired.
        if self.replaces_first_link {
            self.set_routes();
        }
        self.steps.extend(self.siblings_to_learn_from().cloned().map(Step::AwaitSiblings));
        if !stops_last {
            self.steps.extend(for_haproxy.take());
        }
        self.connect(after);
        self.steps.extend(for_rules);
        self.steps.extend(for_haproxy);
        Ok(())
    }

    fn connect(&mut self, ports: &[PortSpec]) {
        for port in ports.iter().filter(|port| port.enabled) {
            let wired = self.link(port).is_some_and(|link| link.carrier);
            if !wired && !planted!(ActiveBeforeWired) {
                self.steps.push(Step::AwaitCarrier(port.clone()));
            }
            let has_news = !self.is_configured(port) || self.port_without_vips() == Some(port);
            if !wired || has_news || self.starts_haproxy() {
                self.steps.push(Step::Announce(port.clone()));
            }
        }
    }

    fn rules_step(&self) -> Result<Option<Step>, RenderError> {
        let loaded = self.device.rules.as_ref().filter(|_| !rules_are_stale(self.spec, self.device));
        Ok(match dataplane::nftables::forwarding(&self.spec.proxy, &self.spec.ports)? {
            Some(rules) => (loaded != Some(&rules.objects())).then(|| Step::LoadRules(Arc::new(rules))),
            None => loaded.map(|_| Step::DropRules),
        })
    }

    /// Returns the wait for the election that it begins, if any.
    fn run_keepalived(&mut self, priority: Priority) -> Result<Option<Step>, RenderError> {
        let keepalived = &self.device.keepalived;
        let is_running = matches!(keepalived, Keepalived::Running(_));
        match dataplane::keepalived::render(self.spec, priority)? {
            Some(vrrp) if self.first_link_is_new() || !is_running => {
                // Its link is about to lose the VIPs. If the work failed after that, the next plan would find nothing
                // wrong, and it would stay master without them.
                if is_running && !self.replaces_first_link {
                    self.steps.insert(0, Step::StopKeepalived);
                }
                let election = vrrp.vips.first().copied().map(Step::AwaitElection);
                self.steps.push(Step::RunKeepalived(Arc::new(vrrp)));
                return Ok(election);
            }
            // First, as another step may take long, and a cut may be about to heal.
            Some(vrrp) if *keepalived != Keepalived::Running(vrrp.text.clone()) => {
                self.steps.insert(0, Step::ReloadKeepalived(Arc::new(vrrp)))
            }
            None if *keepalived == Keepalived::Absent => {}
            // It holds the VIPs on the old link until the new one is wired.
            None if self.returns_to_vip_port() => self.steps.push(Step::StopKeepalived),
            None => self.steps.insert(0, Step::StopKeepalived),
            Some(_) => {}
        }
        Ok(None)
    }

    /// A restore can turn a pair's copy back into a single, whose first port is that of the VIPs.
    fn returns_to_vip_port(&self) -> bool {
        self.replaces_first_link && self.spec.shared_vips.is_empty() && !self.spec.staged
    }

    fn announce_routes(&mut self) {
        let Some(routes) = self.new_routes() else { return };
        if self.siblings_to_learn_from().is_some() {
            self.steps.push(Step::AwaitStickTables);
        }
        let place = if planted!(RoutesComeBeforeTheCopy) { 0 } else { self.steps.len() };
        self.steps.insert(place, Step::AnnounceRoutes(routes.clone()));
    }

    fn delete_unwanted_links(&mut self) {
        let Self { spec, device, .. } = *self;
        self.steps.extend(unwanted_links(spec, device).map(|(name, _)| Step::DeleteLink(name.clone())));
        // A client may have had its last answer from the old link. A pair's election announces its VIPs.
        if self.replaces_first_link && spec.proxy.pair.is_none() {
            self.steps.extend(spec.ports.first().filter(|port| port.enabled).cloned().map(Step::Announce));
        }
    }

    fn into_work(self) -> Vec<Work> {
        // A reading lets go of the old processes that have no client left, so only busy ones count towards their limit.
        let runs_haproxy = self.steps.iter().any(|step| matches!(step, Step::StartOrReloadProxy(..)));
        let reading = (self.device.proxy.running && runs_haproxy).then_some(Work::Measure);
        reading.into_iter().chain(self.steps.into_iter().flat_map(with_readings)).collect()
    }

    fn link(&self, port: &PortSpec) -> Option<&'a Link> {
        self.device.links.get(&port.link())
    }

    fn is_configured(&self, port: &PortSpec) -> bool {
        self.link(port).is_some_and(|link| link.carries(port) && link.addresses == port.address_set())
    }

    fn first_link_is_new(&self) -> bool {
        !self.spec.ports.first().is_some_and(|port| self.is_configured(port))
    }

    /// Configuring the link takes the VIPs off it, and so does stopping keepalived. Those on an old link do not count.
    fn port_without_vips(&self) -> Option<&'a PortSpec> {
        let (vips, device) = (self.spec.static_vips(), self.device);
        let keeps_link = !self.first_link_is_new() && !self.replaces_first_link;
        let keeps_addresses = keeps_link && device.keepalived == Keepalived::Absent;
        let has_vips = vips.is_empty() || keeps_addresses && device.shared_vips.is_superset(&vips);
        self.spec.ports.first().filter(|_| !has_vips)
    }

    fn starts_haproxy(&self) -> bool {
        self.spec.proxy.needs_process() && !self.device.proxy.running
    }

    fn new_routes(&self) -> Option<&'a BgpRoutes> {
        self.spec.bgp_routes.as_ref().filter(|_| self.device.bgp_routes != self.spec.bgp_routes)
    }

    /// Without their stick tables, a new copy would give a client another member, and they would learn that from it.
    fn siblings_to_learn_from(&self) -> Option<&'a Siblings> {
        let proxy = &self.spec.proxy;
        let has_persistence = proxy.pools.values().any(|pool| pool.options.persistence.is_some());
        let joins = self.starts_haproxy() && self.new_routes().is_some();
        proxy.siblings.as_ref().filter(|siblings| joins && has_persistence && !siblings.others.is_empty())
    }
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
fn unwanted_addresses(spec: &Spec, device: &Device, replaces_first_link: bool) -> BTreeSet<IpNet> {
    let wanted: BTreeSet<IpNet> = spec.ports.iter().flat_map(PortSpec::address_set).collect();
    let links = spec.ports.iter().filter_map(|port| device.links.get(&port.link()).filter(|link| link.carries(port)));
    let mut unwanted: BTreeSet<IpNet> = links.flat_map(|link| link.addresses.difference(&wanted)).copied().collect();
    // The VIPs go with the old link, which answers for them until the new one is wired.
    if replaces_first_link {
        return unwanted;
    }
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

fn unwanted_links<'a>(spec: &'a Spec, device: &'a Device) -> impl Iterator<Item = (&'a LinkName, &'a Link)> {
    device.links.iter().filter(|(name, _)| !spec.ports.iter().any(|port| port.link() == **name))
}

/// Whether the VIPs are to leave another link on their subnet, as after a change of topology or a restore.
fn replaces_first_link(spec: &Spec, device: &Device) -> bool {
    let wanted = spec.ports.first().map(PortSpec::address_set).unwrap_or_default();
    let mut old = unwanted_links(spec, device).flat_map(|(_, link)| &link.addresses);
    old.any(|old| wanted.iter().any(|new| new.trunc() == old.trunc()))
}

/// Whether clients that are routed to it get an answer, if not yet from the newest spec.
fn can_serve(spec: &Spec, device: &Device) -> bool {
    let is_wired = |port: &PortSpec| device.links.get(&port.link()).is_some_and(|link| link.carrier && link.up);
    let proxy_has_died = !device.proxy.running && device.proxy.last_good.is_some();
    spec.ports.first().is_some_and(is_wired)
        && device.shared_vips.is_superset(&spec.static_vips())
        && (device.proxy.running || device.rules.is_some())
        && !proxy_has_died
        && !rules_are_stale(spec, device)
}

/// Rules for `direct` hold a link by its index, so they do not follow one that is made anew.
fn rules_are_stale(spec: &Spec, device: &Device) -> bool {
    let mut used = device.rules.iter().flat_map(dataplane::nftables::links_of_direct_rules);
    used.any(|name| !device.links.contains_key(&name) && spec.ports.iter().any(|port| port.link() == name))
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
