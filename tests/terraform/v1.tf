resource "openstack_lb_monitor_v1" "app" {
  type           = "TCP"
  delay          = 1 + var.weight
  timeout        = 1
  max_retries    = 2
  admin_state_up = "true"
}

resource "openstack_lb_pool_v1" "app" {
  name        = "app"
  subnet_id   = local.subnet
  protocol    = "HTTP"
  lb_method   = "ROUND_ROBIN"
  monitor_ids = [openstack_lb_monitor_v1.app.id]
}

resource "openstack_lb_member_v1" "app" {
  count          = 2
  pool_id        = openstack_lb_pool_v1.app.id
  address        = "10.77.0.1"
  port           = local.ports[count.index]
  admin_state_up = count.index == 0 || var.weight == "1"
}

resource "openstack_lb_vip_v1" "web" {
  name           = "web"
  pool_id        = openstack_lb_pool_v1.app.id
  subnet_id      = local.subnet
  address        = "10.77.0.80"
  protocol       = "HTTP"
  port           = 80
  admin_state_up = true
}
