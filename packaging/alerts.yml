# Example alert rules for Prometheus. Name this file under `rule_files`.
groups:
  - name: lbaasd
    rules:
      - alert: LbaasdHasNoLeader
        expr: absent(lbaasd_leader == 1)
        for: 1m
        annotations:
          summary: No controller leads. Traffic goes on, but nothing changes or moves.
      - alert: LbaasdAgentDown
        expr: lbaasd_agent_up == 0 and lbaasd_agent_enabled == 1
        for: 1m
        annotations:
          summary: "The {{ $labels.kind }} agent on {{ $labels.host }} is not heard."
      - alert: LbaasdHostNearlyFull
        expr: lbaasd_agent_load_balancers / lbaasd_agent_capacity > 0.9
        for: 10m
        annotations:
          summary: "{{ $labels.host }} is nearly full. Add a host, or see `lbaasd doctor` there."
      - alert: LbaasdLoadBalancerInError
        expr: lbaasd_load_balancer_status{provisioning_status="ERROR"} or lbaasd_load_balancer_status{operating_status="ERROR"}
        for: 2m
        annotations:
          summary: "{{ $labels.name }} is in ERROR. Run `lbaasd explain {{ $labels.load_balancer }}`."
      - alert: LbaasdLoadBalancerFailsClients
        expr: lbaasd_load_balancer_serving_status{serving_status=~"PARTIAL|NOT_SERVING"}
        for: 2m
        annotations:
          summary: "{{ $labels.name }} does not serve every client. Run `lbaasd explain {{ $labels.load_balancer }}`."
      - alert: LbaasdMemberDown
        expr: lbaasd_member_up == 0
        for: 5m
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.name }} fails its check."
      - alert: LbaasdListenerGivesErrors
        expr: >-
          sum without (code) (rate(lbaasd_listener_responses_total{code="5xx"}[5m]))
          / sum without (code) (rate(lbaasd_listener_responses_total[5m])) > 0.05
        for: 5m
        annotations:
          summary: "{{ $value | humanizePercentage }} of the responses on {{ $labels.port }} of {{ $labels.name }} are 5xx."
      - alert: LbaasdListenerIsSlow
        expr: histogram_quantile(0.9, rate(lbaasd_listener_request_seconds_bucket[5m])) > 1
        for: 10m
        annotations:
          summary: "A tenth of the requests on {{ $labels.port }} of {{ $labels.name }} take over a second."
      - alert: LbaasdLosesLogLines
        expr: rate(lbaasd_load_balancer_lost_log_lines_total[5m]) > 0
        for: 5m
        annotations:
          summary: "Lines of the access log of {{ $labels.name }} are lost. Check the host's `access_log_to`."
      - alert: LbaasdCertificateExpires
        expr: lbaasd_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        annotations:
          summary: "A certificate on {{ $labels.port }} of {{ $labels.name }} expires within two weeks."
      - alert: LbaasdBgpSessionDown
        expr: lbaasd_bgp_session_up == 0
        for: 1m
        annotations:
          summary: "The BGP session of {{ $labels.host }} with {{ $labels.peer }} is down. See `lbaasd hosts`."
      - alert: LbaasdChangesAreSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(lbaasd_time_to_active_seconds_bucket[10m]))) > 5
        for: 10m
        annotations:
          summary: A tenth of all changes take over 5 s to turn ACTIVE.
      - alert: LbaasdTurnsWritesAway
        expr: sum(rate(lbaasd_api_requests_total{status="503", method!="GET"}[5m])) > 0.1
        for: 5m
        annotations:
          summary: Writes get 503. See the controller's log.
