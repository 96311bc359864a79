use super::*;

const LEAST: (Strategy, u64) = (Strategy::LeastLoaded, 1);

fn needs<'a>() -> Needs<'a> {
    Needs {
        driver: Driver::Haproxy,
        protocol: ProtocolVersion::V1,
        capabilities: Vec::new(),
        zone: None,
        twins: Vec::new(),
        neighbours: Vec::new(),
        physical: Vec::new(),
        in_cloud: false,
    }
}

fn agents<const N: usize>(hosts: [&str; N]) -> [Agent; N] {
    let mut rng = Rng::new([0; 32]);
    hosts.map(|host| {
        let (description, created_at, started_at, heartbeat_at) = Default::default();
        let profile = crate::testing::profile(AgentKind::LoadBalancer, host);
        Agent {
            id: rng.id(),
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
        without_route: None,
        agent: &agents[i],
        ready: true,
        has_copy: false,
        cut_off: None,
        failed_at: None,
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
    let needs = Needs { twins: vec![&agents[0].profile], ..needs() };
    assert_eq!(schedule(&needs, loaded(&agents, [0, 0, 9]).into_iter(), LEAST), Ok(agents[2].id));
    assert_eq!(schedule(&needs, loaded(&agents, [1, 0, 9]).into_iter().take(2), LEAST), Ok(agents[1].id));
}

#[test]
fn each_agent_that_does_not_fit_is_named_with_its_reason() {
    let [gateway] = agents(["z"]);
    let mut agents = agents(["a", "b", "c", "d", "e", "f", "g", "h"]);
    agents[1].admin_state_up = false;
    agents[2].profile.drivers.clear();
    agents[3].profile.capacity = Some(1);
    agents[4].profile.capabilities.clear();
    agents[5].profile.tunnel = None;
    if let Some(tunnel) = &mut agents[6].profile.tunnel {
        tunnel.mtu = 1400;
    }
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

fn objection_to(needs: &Needs, agent: &Agent) -> Option<Objection> {
    objection(needs, &loaded(std::array::from_ref(agent), [0])[0])
}

#[test]
fn a_zone_admits_only_its_own_hosts() {
    let [mut agent] = agents(["a"]);
    let in_the_east = Needs { zone: Some(Name::builtin("east")), ..needs() };
    assert_eq!(objection_to(&in_the_east, &agent), Some(Objection::OtherZone));
    agent.profile.availability_zone = Some(Name::builtin("east"));
    assert_eq!([objection_to(&in_the_east, &agent), objection_to(&needs(), &agent)], [None, None]);
}

#[test]
fn a_physical_network_needs_a_bridge_mapping_and_a_vlan_a_kernel_that_has_them() {
    let [mut agent] = agents(["a"]);
    let flat = Physical { name: "lan".parse().unwrap(), vlan: None };
    let tagged = Physical { vlan: Some(VlanId::from_field(7.into()).unwrap()), ..flat.clone() };
    let on = |physical, agent: &Agent| objection_to(&Needs { physical: vec![physical], ..needs() }, agent);
    assert_eq!(on(&flat, &agent), Some(Objection::Unmapped(flat.name.clone())));
    agent.profile.bridge_mappings.insert(flat.name.clone(), "br-lan".into());
    assert_eq!([on(&flat, &agent), on(&tagged, &agent)], [None, Some(Objection::Lacks(Capability::Vlan))]);
}

#[test]
fn a_tunnel_needs_two_different_addresses_of_one_family() {
    let [agent, mut gateway] = agents(["a", "z"]);
    for address in ["2001:db8::1".parse().unwrap(), crate::testing::tunnel_end("a")] {
        gateway.profile.tunnel = Some(TunnelEnd::over_link(address, 9000));
        let needs = Needs { neighbours: vec![(&gateway.profile, Mtu::default())], ..needs() };
        assert_eq!(objection_to(&needs, &agent), Some(Objection::NoTunnel(gateway.profile.host.clone())));
    }
}

#[test]
fn a_pairs_second_copy_never_joins_the_first() {
    let agents = agents(["a"]);
    let [candidate] = loaded(&agents, [1]);
    let needs = Needs { twins: vec![&agents[0].profile], ..needs() };
    assert_eq!(objection(&needs, &Candidate { has_copy: true, ..candidate }), Some(Objection::HasCopy));
}

#[test]
fn only_ten_objections_are_named() {
    let mut agents = agents(["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"]);
    for agent in &mut agents {
        agent.admin_state_up = false;
    }
    let words = schedule(&needs(), loaded(&agents, [0; 12]).into_iter(), LEAST).unwrap_err().to_string();
    assert!(words.ends_with("j is disabled; and 2 more."), "{words}");
}
