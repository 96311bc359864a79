resource "openstack_lb_loadbalancer_v2" "web" {
  name          = "web"
  vip_subnet_id = local.subnet
  vip_address   = "10.77.0.80"
}

resource "openstack_lb_listener_v2" "http" {
  loadbalancer_id = openstack_lb_loadbalancer_v2.web.id
  protocol        = "HTTP"
  protocol_port   = 80
}

resource "openstack_lb_pool_v2" "app" {
  listener_id = openstack_lb_listener_v2.http.id
  protocol    = "HTTP"
  lb_method   = "ROUND_ROBIN"
}

resource "openstack_lb_member_v2" "app" {
  count         = 2
  pool_id       = openstack_lb_pool_v2.app.id
  subnet_id     = local.subnet
  address       = "10.77.0.1"
  protocol_port = local.ports[count.index]
  weight        = count.index == 0 ? 1 : var.weight
}

resource "openstack_lb_monitor_v2" "app" {
  pool_id        = openstack_lb_pool_v2.app.id
  type           = "HTTP"
  url_path       = "/"
  expected_codes = "200"
  delay          = 2
  timeout        = 1
  max_retries    = 2
}

resource "openstack_lb_l7policy_v2" "private" {
  listener_id = openstack_lb_listener_v2.http.id
  action      = "REJECT"
}

resource "openstack_lb_l7rule_v2" "private" {
  l7policy_id  = openstack_lb_l7policy_v2.private.id
  type         = "PATH"
  compare_type = "STARTS_WITH"
  value        = "/private${var.weight}"
}
