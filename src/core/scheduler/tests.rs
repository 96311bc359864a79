use super::*;

const LEAST: (Strategy, u64) = (Strategy::LeastLoaded, 1);

fn needs<'a>() -> Needs<'a> {
    Needs {
        driver: Driver::Haproxy,
        protocol: Protocol::V1,
        capabilities: Vec::new(),
        zone: None,
        twin: None,
        neighbours: Vec::new(),
        physical: Vec::new(),
        in_cloud: false,
    }
}

fn agents<const N: usize>(hosts: [&str; N]) -> [Agent; N] {
    let mut chance = Chance::new([0; 32]);
    hosts.map(|host| {
        let (description, created_at, started_at, heartbeat_at) = Default::default();
        let profile = crate::testing::profile(AgentKind::LoadBalancer, host);
        Agent {
            id: chance.id(),
            profile,
            description,
            admin_state_up: true,
            local: false,
            created_at,
            started_at,
            heartbeat_at,
            down: false,
        }
    })
}

fn loaded<const N: usize>(agents: &[Agent; N], loads: [usize; N]) -> [Candidate<'_>; N] {
    std::array::from_fn(|i| Candidate {
        agent: &agents[i],
        ready: true,
        has_copy: false,
        cut_off: None,
        failed_before: false,
        load: loads[i],
        ports: loads[i] + 1,
    })
}

#[test]
fn the_least_loaded_agent_wins_and_names_break_ties() {
    let agents = agents(["c", "b", "a"]);
    assert_eq!(schedule(&needs(), loaded(&agents, [1, 1, 2]).into_iter(), LEAST), Ok(agents[1].id));
}

#[test]
fn a_random_choice_can_fall_on_any_agent_that_fits() {
    let mut agents = agents(["a", "b", "c"]);
    agents[1].admin_state_up = false;
    let choose = |draw| schedule(&needs(), loaded(&agents, [0, 0, 9]).into_iter(), (Strategy::Random, draw)).unwrap();
    assert_eq!([0, 1, 2].map(choose), [agents[0].id, agents[2].id, agents[0].id]);
}

#[test]
fn a_second_copy_goes_to_another_zone_even_if_that_is_busier() {
    let mut agents = agents(["a", "b", "c"]);
    for (agent, zone) in agents.iter_mut().zip(["east", "east", "west"]) {
        agent.profile.availability_zone = Some(Name::builtin(zone));
    }
    let needs = Needs { twin: Some(&agents[0].profile), ..needs() };
    assert_eq!(schedule(&needs, loaded(&agents, [0, 0, 9]).into_iter(), LEAST), Ok(agents[2].id));
    assert_eq!(schedule(&needs, loaded(&agents, [1, 0, 9]).into_iter().take(2), LEAST), Ok(agents[1].id));
}

#[test]
fn each_agent_that_does_not_fit_is_named_with_its_reason() {
    let ([gateway], mut agents) = (agents(["z"]), agents(["a", "b", "c", "d", "e", "f", "g", "h"]));
    agents[1].admin_state_up = false;
    agents[2].profile.drivers.clear();
    agents[3].profile.capacity = Some(1);
    agents[4].profile.capabilities.clear();
    agents[5].profile.tunnel = None;
    agents[6].profile.tunnel.iter_mut().for_each(|tunnel| tunnel.mtu = 1400);
    let mut candidates = loaded(&agents, [1; 8]);
    (candidates[0].ready, candidates[7].has_copy) = (false, true);
    let needs = Needs {
        capabilities: vec![Capability::Keepalived],
        neighbours: vec![(&gateway.profile, Mtu::default())],
        ..needs()
    };
    assert_eq!(
        schedule(&needs, candidates.into_iter(), LEAST).unwrap_err().to_string(),
        "No agent can host it: a is not answering; b is disabled; c lacks the haproxy driver; d is full; e lacks keepalived; \
         f has no tunnel to z, which is on the same network; \
         g has a tunnel to z that carries 1400 bytes, and the network's MTU is 1450; h has a copy of it."
    );
}

#[test]
fn a_host_takes_no_more_than_its_lowest_ceiling_nor_more_ports_than_its_bridge() {
    let mut agents = agents(["a", "b"]);
    agents[0].profile.capacity = Some(9);
    agents[0].profile.keep_within([("nofile".into(), 7), ("neighbours".into(), 3)].into());
    agents[1].profile.ports_per_network = Some(3);
    let choose = |loads| schedule(&needs(), loaded(&agents, loads).into_iter(), LEAST).map_err(|none| none.to_string());
    assert_eq!([choose([2, 3]), choose([3, 2])], [Ok(agents[0].id), Ok(agents[1].id)]);
    assert_eq!(
        choose([3, 3]).unwrap_err(),
        "No agent can host it: a is full; b has no room for another port of the network."
    );
}
