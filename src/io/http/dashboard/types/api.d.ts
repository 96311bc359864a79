// What the APIs answer, as far as the dashboard reads it. docs/api.md explains the fields.

declare namespace Api {
  type ProvisioningStatus = "ACTIVE" | "PENDING_CREATE" | "PENDING_UPDATE" | "PENDING_DELETE" | "ERROR";
  type OperatingStatus = "ONLINE" | "NO_MONITOR" | "DRAINING" | "OFFLINE" | "DEGRADED" | "ERROR";
  type ServingStatus = "SERVING" | "PARTIAL" | "NOT_SERVING" | "PENDING" | "UNKNOWN";
  type Topology = "SINGLE" | "ACTIVE_STANDBY" | "ACTIVE_ACTIVE";
  type Forwarding = "PROXY" | "NAT" | "DIRECT";
  type ListenerProtocol = "HTTP" | "TERMINATED_HTTPS" | "HTTPS" | "TCP" | "UDP" | "SCTP" | "PROMETHEUS";
  type PoolProtocol = "HTTP" | "HTTPS" | "TCP" | "PROXY" | "PROXYV2" | "UDP" | "SCTP";
  type CheckType = "HTTP" | "HTTPS" | "TCP" | "TLS-HELLO" | "PING" | "UDP-CONNECT" | "SCTP";
  type Algorithm = "ROUND_ROBIN" | "LEAST_CONNECTIONS" | "SOURCE_IP" | "SOURCE_IP_PORT";

  /** The fields of a request. The API checks them, and says which one it refuses. */
  type Settings = Record<string, unknown>;

  interface Named {
    id: string;
    name: string;
  }

  interface Resource extends Named {
    project_id: string;
    admin_state_up: boolean;
    provisioning_status: ProvisioningStatus;
    operating_status: OperatingStatus;
    status_reason: string | null;
  }

  /** A resource that clients pass through. */
  interface ServingResource extends Resource {
    serving_status: ServingStatus;
    serving_status_reason: string | null;
  }

  /** Over the last half minute. */
  interface Traffic {
    requests_per_second: number;
    error_share: number | null;
    mean_latency_ms: number | null;
  }

  interface LatencyHistogram {
    count: number;
    total_ms: number;
    /** Each counts the requests that took at most `le_ms`. */
    buckets: { le_ms: number; count: number }[];
  }

  /** All but `active_connections` only ever rise. */
  interface Statistics {
    active_connections: number;
    total_connections: number;
    bytes_in: number;
    bytes_out: number;
    request_errors: number;
    responses?: Record<"1xx" | "2xx" | "3xx" | "4xx" | "5xx", number>;
    latency?: LatencyHistogram;
  }

  interface LoadBalancer extends ServingResource {
    description: string;
    project_name: string | null;
    vip_address: string | null;
    vip_subnet_id: string | null;
    vip_subnet_name: string | null;
    additional_vips: { ip_address: string }[];
    topology: Topology;
    hosts: string[];
    active_host: string | null;
    traffic: Traffic | null;
  }

  /** A load balancer with all its parts. */
  interface Tree extends LoadBalancer {
    generation: number;
    /** How many it should have, if it is active-active. */
    copies: number | null;
    stats: Statistics;
    listeners: Listener[];
    pools: Pool[];
  }

  interface Listener extends ServingResource {
    protocol: ListenerProtocol;
    protocol_port: number;
    /** The end of a range that begins at `protocol_port`. */
    last_port: number | null;
    /** Without it, the usual one for its protocol. */
    forwarding: Forwarding | null;
    default_pool_id: string | null;
    allowed_cidrs: string[] | null;
    /** -1 is no limit. */
    connection_limit: number;
    rate_limit: number | null;
    forwarded_for: "REPLACE" | "APPEND" | null;
    compression: boolean;
    access_log: boolean;
    default_tls_container_ref: string | null;
    sni_container_refs: string[];
    acme: string[] | null;
    acme_status: { state: "PENDING" | "DONE" | "FAILED"; reason?: string } | null;
    /** In the order in which they are tried. */
    l7policies: Route[];
    traffic: Traffic | null;
  }

  /** An L7 policy. Of the fields that say where it leads, only that of its `action` is set. */
  interface Route extends Resource {
    position: number;
    action:
      | "REDIRECT_TO_POOL"
      | "REDIRECT_TO_POOLS"
      | "REDIRECT"
      | "RESPOND"
      | "REJECT"
      | "REDIRECT_TO_URL"
      | "REDIRECT_PREFIX";
    redirect_pool_id: string | null;
    redirect_pools: { pool_id: string; weight: number }[] | null;
    redirect: Redirect | null;
    respond: { status: number; body?: string; content_type?: string } | null;
    redirect_url: string | null;
    redirect_prefix: string | null;
    rewrite: object | null;
    request_headers: object | null;
    response_headers: object | null;
    rate_limit: number | null;
    rules: Rule[];
  }

  interface Redirect {
    scheme?: "http" | "https";
    host?: string;
    port?: number;
    path?: string;
    path_prefix?: string;
    status?: number;
  }

  interface Rule {
    id: string;
    admin_state_up: boolean;
    type: string;
    compare_type: "EQUAL_TO" | "STARTS_WITH" | "ENDS_WITH" | "CONTAINS" | "REGEX" | "PATH_PREFIX";
    key: string | null;
    value: string;
    invert: boolean;
  }

  interface Pool extends ServingResource {
    protocol: PoolProtocol;
    lb_algorithm: Algorithm;
    session_persistence: { type: "SOURCE_IP" | "HTTP_COOKIE" | "APP_COOKIE"; cookie_name: string | null } | null;
    tls_enabled: boolean;
    drain_timeout: number | null;
    healthmonitor: Check | null;
    members: Member[];
  }

  interface Member extends ServingResource {
    address: string;
    protocol_port: number;
    weight: number;
    /** The weight that it had before it was drained. */
    resume_weight: number | null;
    backup: boolean;
    /** The name in the DNS that it comes from. Such a member cannot be changed. */
    resolved_from: string | null;
    stats: Statistics & { last_check: string | null; latency_ms: number | null; drained: boolean };
  }

  /** A health monitor. */
  interface Check extends Resource {
    type: CheckType;
    delay: number;
    timeout: number;
    max_retries: number;
    max_retries_down: number;
    url_path: string | null;
    expected_codes: string | null;
    http_method: string | null;
    http_version: number | null;
    domain_name: string | null;
    tags: string[];
  }

  interface Explanation {
    serving: boolean;
    remarks: { severity: "problem" | "warning"; text: string }[];
  }

  interface HistoryEntry {
    time: string;
    kind: string;
    user: string | null;
    text: string;
  }

  /** The text of each file. */
  type Configuration = Record<string, string>;

  interface AccessLine {
    time: string;
    client: string;
    request: string;
    status: number | null;
    member: string | null;
    bytes_out: number;
    milliseconds: number;
  }

  interface DryRun {
    changes: { loadbalancer_id: string; reload: boolean; diff: string }[];
    invalid_certificates?: { protocol_port: number; not_before: string; not_after: string }[];
  }

  interface Subnet extends Named {
    cidr: string;
  }

  interface Agent {
    id: string;
    host: string;
    description: string | null;
    alive: boolean;
    admin_state_up: boolean;
    availability_zone: string | null;
    heartbeat_timestamp: string;
    load: number;
    configurations: { capacity: number | null; missing_capabilities: string[] };
  }

  type QuotaKind = "loadbalancer" | "listener" | "pool" | "member" | "healthmonitor" | "l7policy" | "l7rule";
  /** -1 is no limit. */
  type Quota = Record<QuotaKind, number>;

  interface Project extends Named {
    description: string;
    enabled: boolean;
  }

  /** What Keystone says of a token. One with no project has no roles either. */
  interface Token {
    user: Named;
    project?: Named;
    roles?: Named[];
    expires_at: string;
  }

  interface ApplicationCredential extends Named {
    description: string | null;
    project_id: string;
    project_name: string | null;
    roles: Named[];
    expires_at: string | null;
  }

  /** A refusal, in any of the APIs' shapes. */
  interface Fault {
    faultstring?: string;
    description?: string;
    NeutronError?: { message: string };
    error?: { message: string };
  }
}
