# shellcheck shell=bash
# A stopped agent, a drain and a lost chassis, with the time for which clients get no answer.
# shellcheck disable=SC2154

# Each is a name, a subnet with its client, an address, and a topology.
cases=("single front 10.1.0.61 SINGLE" "pair front 10.1.0.62 ACTIVE_STANDBY" "plain-pair plain 10.6.0.62 ACTIVE_STANDBY")
declare -A ids floating
all_states() { show "$alice" "$lbaas/loadbalancers" '[.loadbalancers[].provisioning_status] | unique | join(" ")'; }

# With only `one` to begin with, it has the single and the pairs' active copies.
as lbaasd drain two >>client.log
for case in "${cases[@]}"; do
    read -r name subnet address topology <<<"$case"
    ids[$name]=$(web "$name" "${!subnet}" "$address" "\"topology\": \"$topology\"")
    floating[$name]=$(float "${ids[$name]}")
    eventually "$name serves from one" three visit "$subnet" "http://$address/"
done
as lbaasd drain two --undo >>client.log
eventually "all become ACTIVE" ACTIVE all_states
# A new copy may have taken the VIP while it was not wired yet. Now it starts again, and hears the other.
on two sh -c 'pkill -STOP --exact lbaasd; pkill --exact keepalived; sleep 1; pkill -CONT --exact lbaasd'

# watch NAME...: has a client on its subnet and one outside ask each of them, until `dark_times`.
watch() {
    local case name subnet address
    rm -f stop ./*.dark
    watchers=()
    for case in "${cases[@]}"; do
        read -r name subnet address _ <<<"$case"
        [[ " $* " == *" $name "* ]] || continue
        until_stopped | from "$subnet" "$traffic" watch "$address" >"$name, on its subnet.dark" &
        watchers+=($!)
        until_stopped | from outside "$traffic" watch "${floating[$name]}" >"$name, by floating IP.dark" &
        watchers+=($!)
    done
    sleep 2
}
until_stopped() { until [ -e stop ]; do sleep 0.5; done; }

# dark_times EVENT SINGLES_LIMIT PAIRS_LIMIT
dark_times() {
    local file
    sleep 2
    touch stop
    wait "${watchers[@]}"
    for file in *.dark; do
        at_most "$1: ${file%.dark}, is dark" "$([[ $file == single* ]] && echo "$2" || echo "$3")" "$(cat "$file")"
    done
}
place_of() { field_of "${ids[$1]}" '"\(.provisioning_status) \(.active_host)"'; }

say "A stopped agent"
watch single
on one pkill -STOP --exact lbaasd
eventually "its single says that the agent is not heard" UNKNOWN field_of "${ids[single]}" .serving_status
sleep 8
check "it has not been moved" "ACTIVE one" "$(place_of single)"
on one pkill -CONT --exact lbaasd
dark_times "a stopped agent" 1000 1000
eventually "the agent is heard again" SERVING field_of "${ids[single]}" .serving_status

say "A lost chassis"
check "the pairs are active on it" "ACTIVE one, ACTIVE one" "$(place_of pair), $(place_of plain-pair)"
watch single pair plain-pair
cut_power one
eventually "the single moves" "ACTIVE two" place_of single
dark_times "a lost chassis" 10000 2000
start_chassis one
start_agent one
eventually "the chassis returns" "one two" live_agents
eventually "the pairs have both copies again" '["ACTIVE ONLINE"]' \
    show "$alice" "$lbaas/loadbalancers" '[.loadbalancers[] | "\(.provisioning_status) \(.operating_status)"] | unique'

say "A drain"
# A pair's copy could go only to a third host with an agent.
start_agent three
eventually "a third agent joins" "one three two" live_agents
watch single pair plain-pair
check "drain succeeds" 0 "$(as lbaasd drain two >>client.log && echo 0 || echo $?)"
eventually "all are ACTIVE" ACTIVE all_states
check "none is left on the host" '[]' "$(show "$alice" "$lbaas/loadbalancers" '[.loadbalancers[].hosts[] | select(. == "two")]')"
dark_times "a drain" 2000 2000
delete_all
