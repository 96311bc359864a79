# shellcheck shell=bash
# Services that stop in the middle of a change.
# shellcheck disable=SC2154

steady=$(web steady "$front" 10.1.0.58)
eventually "one becomes ACTIVE" ACTIVE state_of "$steady"
unsettled() { show "$admin" "$lbaas/loadbalancers" '[.loadbalancers[] | select(.provisioning_status != "ACTIVE") | .status_reason]'; }
stop_keystone() { crash keystone; }
stop_neutron() { crash neutron; }

number=100
for service in neutron "$middle" keystone; do
    say "Stopping $service during a move, a delete and three creates"
    doomed=$(web doomed "$front" "10.1.0.$number")
    eventually "one more becomes ACTIVE" ACTIVE state_of "$doomed"
    requests=()
    for offset in 1 2 3; do
        web "new" "$front" "10.1.0.$((number + offset))" >/dev/null 2>>client.log &
        requests+=($!)
        sleep 0.4
    done
    api "$admin" PUT "$lbaas/loadbalancers/$steady/failover"
    api "$alice" DELETE "$lbaas/loadbalancers/$doomed?cascade=true"
    "stop_$service"
    sleep 10
    "start_$service"
    wait "${requests[@]}" || true
    number=$((number + 4))
    patience=200 eventually "every load balancer is ACTIVE again" '[]' unsettled
    for address in $(show "$alice" "$lbaas/loadbalancers" '.loadbalancers[].vip_address'); do
        check "$address serves" three "$(visit front "http://$address/")"
    done
done

say "The leading controller is killed"
crash controller2
eventually "the other takes over" ACTIVE state_of "$steady"
heir=$(web heir "$front" 10.1.0.59)
eventually "it makes a load balancer" ACTIVE state_of "$heir"
check "that serves" three "$(visit front http://10.1.0.59/)"
start_controller 2
# lbaasd looks for two minutes for a port that a call with no answer may have made.
delete_all 200
