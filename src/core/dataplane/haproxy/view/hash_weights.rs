//! Keeping consistent hashing quick to load. haproxy puts 16 points on its ring for each unit of weight, so a large
//! pool of heavy members would take minutes and gigabytes. Dividing all of a pool's weights keeps their proportions.

use std::collections::{BTreeMap, BinaryHeap};
use std::num::NonZeroU16;

use super::Backend;
use crate::model::PoolId;
use crate::protocol::ProxySpec;

/// For all of a load balancer's hashed backends together. The first unit of each member is not counted, as no
/// divisor takes it away.
const MOST_WEIGHT: u64 = 1 << 17;
/// Another divisor moves many of a pool's clients to other members, so it changes seldom.
const STEP: NonZeroU16 = NonZeroU16::MIN.saturating_add(1);

/// Halves the weights of the heaviest pool until all fit, so that small pools keep theirs.
pub fn divide_to_fit(spec: &ProxySpec, backends: &mut [Backend]) {
    let mut copies = BTreeMap::<PoolId, u64>::new();
    for backend in backends.iter().filter(|backend| backend.is_hashed()) {
        *copies.entry(backend.pool).or_default() += 1;
    }
    // Members that are down count too, so that both copies of a pair come to the same result.
    let weight_of = |pool: PoolId, divisor| -> u64 {
        let Some((members, copies)) = spec.pools.get(&pool).map(|it| &it.members).zip(copies.get(&pool)) else {
            return 0;
        };
        let weights = members.values().map(|server| u16::from(server.weight.divided_by(divisor)));
        copies * weights.map(|weight| u64::from(weight.saturating_sub(1))).sum::<u64>()
    };
    let mut heaviest: BinaryHeap<_> =
        copies.keys().map(|pool| (weight_of(*pool, NonZeroU16::MIN), *pool, NonZeroU16::MIN)).collect();
    let mut total: u64 = heaviest.iter().map(|(weight, ..)| weight).sum();
    while total > MOST_WEIGHT
        && let Some((weight, pool, divisor)) = heaviest.pop()
    {
        let divisor = divisor.saturating_mul(STEP);
        let lighter = weight_of(pool, divisor);
        total -= weight - lighter;
        heaviest.push((lighter, pool, divisor));
    }
    let divisors: BTreeMap<_, _> = heaviest.into_iter().map(|(_, pool, divisor)| (pool, divisor)).collect();
    for backend in backends {
        backend.weight_divisor = divisors.get(&backend.pool).copied().unwrap_or(NonZeroU16::MIN);
    }
}
