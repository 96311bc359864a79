//! A proxy's size follows its load. It starts small, since threads and room for connections cost memory while idle.
//!
//! What a flavor names is fixed. A new size takes a reload, after which the old process finishes its connections.

use std::time::Duration;

use crate::dataplane::haproxy::confinement::{
    MOST_CONNECTIONS, SPARE_DESCRIPTORS, connection_limit, has_unlimited_listener,
};
use crate::model::{Connections, ProxySize, Threads};
use crate::protocol::{Grown, Measurement, Order, ProxySpec, ProxyUsage};
use crate::time::Uptime;

/// Shares of its threads' time. Half as many threads as idle ones are far from busy.
const BUSY_FROM: f64 = 0.8;
const IDLE_BELOW: f64 = 0.2;
/// One burst adds no thread.
const BUSY_READINGS_IN_A_ROW: u8 = 2;
/// For how long a size has to be more than it needs.
const SHRINK_AFTER: Duration = Duration::from_secs(600);
/// From a reload to a larger size that has failed.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// What a host can give one proxy.
#[derive(Clone, Copy, Debug)]
pub struct HostSize {
    pub cores: usize,
    /// The hard limit of one process.
    pub descriptors: u64,
}

/// A host on which nothing grows.
impl Default for HostSize {
    fn default() -> Self {
        Self { cores: 1, descriptors: 0 }
    }
}

/// How far one proxy may grow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ceiling {
    threads: Option<Threads>,
    connections: Option<Connections>,
    usual_connections: u32,
}

impl Ceiling {
    pub fn of(order: &Order, host: HostSize) -> Self {
        // A flavor's memory is for the threads and connections that it has.
        let Some(spec) = order.spec.as_ref().map(|spec| &spec.proxy).filter(|it| it.size.memory.is_none()) else {
            return Self::default();
        };
        let usual_connections = connection_limit(spec);
        let checks: usize = spec.pools.values().map(|pool| pool.members.len()).sum();
        // In thousands, so that a new member seldom changes the limit, which would take a reload.
        let room = host.descriptors.saturating_sub(SPARE_DESCRIPTORS + checks as u64) / 2 / 1_000 * 1_000;
        let connections = room.min(MOST_CONNECTIONS.into());
        let gains_connections =
            spec.size.connections.is_none() && has_unlimited_listener(spec) && connections > usual_connections.into();
        let gains_threads = order.sharing.as_ref().is_some_and(|it| it.may_gain_threads) && host.cores > 1;
        Self {
            threads: gains_threads.then(|| Threads::nearest_to(host.cores)),
            connections: gains_connections.then(|| Connections::nearest_to(connections)),
            usual_connections,
        }
    }
}

#[derive(Debug, Default)]
pub struct Sizing {
    threads: Threads,
    has_many_connections: bool,
    /// It has taken over the size of whatever ran before the agent did.
    is_adopted: bool,
    last_usage: Option<(Uptime, ProxyUsage)>,
    busy_readings: u8,
    /// Since when it has had more of each than it needs.
    threads_spare_since: Option<Uptime>,
    connections_spare_since: Option<Uptime>,
    grows_from: Uptime,
}

impl Sizing {
    /// Only the first call counts.
    pub fn adopt(&mut self, running: Grown, ceiling: Ceiling) {
        if !self.is_adopted && !planted!(RestartedAgentShrinksAProxy) {
            self.threads = running.threads.min(ceiling.threads).unwrap_or_default();
            self.has_many_connections = running.connections.is_some() && ceiling.connections.is_some();
        }
        self.is_adopted = true;
    }

    pub fn wanted(&self, ceiling: Ceiling) -> Grown {
        Grown {
            threads: ceiling.threads.map(|most| self.threads.min(most)).filter(|count| *count > Threads::default()),
            connections: ceiling.connections.filter(|_| self.has_many_connections),
        }
    }

    /// Returns whether it now wants another size.
    pub fn on_reading(&mut self, now: Uptime, spec: &ProxySpec, reading: &Measurement, ceiling: Ceiling) -> bool {
        let before = self.wanted(ceiling);
        // Reloads could otherwise pile up old processes, of which the oldest would be killed with its clients.
        let may_shrink = !reading.usage.is_some_and(|usage| usage.has_old_workers);
        let may_grow = self.grows_from <= now && !planted!(ProxyNeverGrows);

        let open = spec.proxied().filter_map(|(id, _)| reading.listeners.active.get(id));
        let open = open.copied().fold(0, u64::saturating_add);
        let usual = u64::from(ceiling.usual_connections);
        // Readings are seconds apart, so it has to grow well before it is full.
        self.has_many_connections |= may_grow && ceiling.connections.is_some() && open >= usual / 2;
        if has_lasted(&mut self.connections_spare_since, open < usual / 4, now) && may_shrink {
            self.has_many_connections = false;
        }

        let threads = usize::from(u8::from(self.threads));
        if let Some(share) = self.busy_cores(now, reading.usage).map(|cores| cores / threads as f64) {
            self.busy_readings = if share >= BUSY_FROM { self.busy_readings.saturating_add(1) } else { 0 };
            let is_spare = has_lasted(&mut self.threads_spare_since, share < IDLE_BELOW, now);
            if let Some(most) = ceiling.threads.filter(|_| may_grow && self.busy_readings >= BUSY_READINGS_IN_A_ROW) {
                self.set_threads(Threads::nearest_to(threads * 2).min(most));
            } else if is_spare && may_shrink {
                self.set_threads(Threads::nearest_to(threads / 2));
            }
        }
        self.wanted(ceiling) != before
    }

    /// For when haproxy could not be started at the size that was `tried`. Returns whether another is left to try: that
    /// of the one that runs, or else the first size.
    pub fn fall_back(&mut self, now: Uptime, tried: Grown, running: Grown, ceiling: Ceiling) -> bool {
        let mut earlier = Self { grows_from: now + RETRY_AFTER, ..Self::default() };
        earlier.adopt(running, ceiling);
        let differs = earlier.wanted(ceiling) != tried;
        if differs {
            *self = earlier;
        }
        differs
    }

    fn set_threads(&mut self, threads: Threads) {
        self.threads = threads;
        self.busy_readings = 0;
        self.threads_spare_since = None;
    }

    /// Since the last reading. `None` if that tells nothing, as after a reload.
    fn busy_cores(&mut self, now: Uptime, usage: Option<ProxyUsage>) -> Option<f64> {
        /// CPU time is counted in hundredths of a second, and a change of health brings a reading at any time.
        const SHORTEST_SPAN: Duration = Duration::from_secs(1);
        if self.last_usage.is_some_and(|(then, _)| now.since(then) < SHORTEST_SPAN) {
            return None;
        }
        let last = std::mem::replace(&mut self.last_usage, usage.map(|usage| (now, usage)));
        let Some(usage) = usage else { return Some(0.0) };
        let (then, last) = last.filter(|(_, last)| last.process == usage.process)?;
        Some(usage.cpu_time.saturating_sub(last.cpu_time).div_duration_f64(now.since(then)))
    }
}

fn has_lasted(since: &mut Option<Uptime>, holds: bool, now: Uptime) -> bool {
    *since = since.or(Some(now)).filter(|_| holds);
    since.is_some_and(|since| now.since(since) >= SHRINK_AFTER)
}

impl Grown {
    pub fn added_to(self, size: ProxySize) -> ProxySize {
        ProxySize {
            threads: self.threads.unwrap_or(size.threads),
            connections: self.connections.or(size.connections),
            ..size
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{FromField, Mebibytes, ProcessKey};
    use crate::testing::{at, order_for, tree};

    const HOST: HostSize = HostSize { cores: 6, descriptors: 524_288 };

    struct Proxy {
        order: Order,
        host: HostSize,
        sizing: Sizing,
        seconds: u64,
        usage: ProxyUsage,
    }

    impl Proxy {
        fn new(listener: serde_json::Value, host: HostSize) -> Self {
            let order = Order::clone(&order_for(tree(listener, json!({}))));
            let usage = ProxyUsage { process: ProcessKey(1), cpu_time: Duration::ZERO, has_old_workers: false };
            Self { order, host, sizing: Sizing::default(), seconds: 0, usage }
        }

        /// Returns the threads and the raised limit after so many readings, 3 s apart.
        fn carry(&mut self, readings: u64, open: u64, busy_cores: f64) -> (u8, Option<u32>) {
            let ceiling = Ceiling::of(&self.order, self.host);
            let spec = &self.order.spec.as_ref().unwrap().proxy;
            for _ in 0..readings {
                self.seconds += 3;
                self.usage.cpu_time += Duration::from_secs(3).mul_f64(busy_cores);
                let mut reading = Measurement { usage: Some(self.usage), ..Measurement::default() };
                reading.listeners.active.extend(spec.listeners.keys().map(|id| (*id, open)));
                self.sizing.on_reading(at(self.seconds).uptime, spec, &reading, ceiling);
            }
            let Grown { threads, connections } = self.sizing.wanted(ceiling);
            (threads.unwrap_or_default().into(), connections.map(u32::from))
        }

        fn size(&mut self) -> &mut ProxySize {
            &mut self.order.spec.as_mut().unwrap().proxy.size
        }
    }

    #[test]
    fn threads_double_up_to_the_cores_and_halve_after_each_ten_idle_minutes() {
        let mut proxy = Proxy::new(json!({}), HOST);
        assert_eq!([proxy.carry(2, 9, 0.9), proxy.carry(1, 9, 0.7), proxy.carry(1, 9, 0.9)], [(1, None); 3]);
        assert_eq!([proxy.carry(1, 9, 0.9), proxy.carry(9, 9, 1.5)], [(2, None); 2]);
        assert_eq!([proxy.carry(2, 9, 1.7).0, proxy.carry(2, 9, 4.0).0, proxy.carry(9, 9, 6.0).0], [4, 6, 6]);
        assert_eq!([proxy.carry(200, 9, 0.1).0, proxy.carry(1, 9, 0.1).0, proxy.carry(201, 9, 0.1).0], [6, 3, 1]);
    }

    #[test]
    fn the_limit_is_raised_at_half_and_stays_while_it_is_needed_or_an_old_process_runs() {
        let mut proxy = Proxy::new(json!({}), HOST);
        assert_eq!([proxy.carry(1, 2_047, 0.1).1, proxy.carry(1, 2_048, 0.1).1], [None, Some(50_000)]);
        assert_eq!([proxy.carry(500, 1_024, 0.1).1, proxy.carry(200, 9, 0.1).1], [Some(50_000); 2]);
        proxy.usage.has_old_workers = true;
        assert_eq!(proxy.carry(500, 9, 0.1).1, Some(50_000));
        proxy.usage.has_old_workers = false;
        assert_eq!(proxy.carry(1, 9, 0.1).1, None);
    }

    #[test]
    fn the_host_the_flavor_and_the_listener_each_set_a_ceiling() {
        let flooded = |mut proxy: Proxy| proxy.carry(20, 4_000, 64.0);
        assert_eq!(flooded(Proxy::new(json!({}), HostSize { cores: 1, descriptors: 20_000 })), (1, Some(9_000)));
        assert_eq!(flooded(Proxy::new(json!({}), HostSize { cores: 2, descriptors: 4_096 })), (2, None));
        assert_eq!(flooded(Proxy::new(json!({ "connection_limit": 4_000 }), HOST)), (6, None));
        let [mut connections, mut memory, mut threads] = [(); 3].map(|()| Proxy::new(json!({}), HOST));
        connections.size().connections = Some(Connections::nearest_to(4_000));
        memory.size().memory = Mebibytes::from_field(256.into()).ok();
        threads.order.sharing.as_mut().unwrap().may_gain_threads = false;
        assert_eq!([connections, memory, threads].map(flooded), [(6, None), (1, None), (1, Some(50_000))]);
    }

    #[test]
    fn a_size_that_failed_gives_way_to_the_one_that_runs_for_a_minute() {
        let mut proxy = Proxy::new(json!({}), HOST);
        let ceiling = Ceiling::of(&proxy.order, HOST);
        let running = Grown { threads: Some(Threads::nearest_to(2)), connections: None };
        assert_eq!(proxy.carry(5, 4_000, 9.0), (4, Some(50_000)));
        let mut fall_back = || proxy.sizing.fall_back(at(15).uptime, proxy.sizing.wanted(ceiling), running, ceiling);
        assert_eq!([fall_back(), fall_back()], [true, false]);
        assert_eq!([proxy.carry(19, 4_000, 9.0), proxy.carry(1, 4_000, 9.0)], [(2, None), (4, Some(50_000))]);
    }
}
