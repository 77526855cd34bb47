# All that goes once bootstrap is complete. Nothing outside depends on it.

module "security_groups" {
  source = "../security_groups"

  tag    = var.tag
  groups = var.security_groups
}

module "server" {
  source = "../server"

  name               = var.name
  server             = var.server
  tag                = var.tag
  network            = var.network
  security_group_ids = merge(var.cluster_group_ids, module.security_groups.ids)
  user_data          = var.user_data
  launch_after       = var.route_out
}

resource "openstack_networking_floatingip_v2" "this" {
  for_each = var.floating_ips

  description = each.key
  pool        = each.value
  tags        = [var.tag]
  port_id     = module.server.port_id
  depends_on  = [var.route_out]
}

output "addresses" {
  description = "The bootstrap server's addresses."
  value = {
    private = module.server.address
    public  = one([for ip in openstack_networking_floatingip_v2.this : ip.address])
  }
}
