output "network_id" {
  description = "The machines' network."
  value       = local.network_id
}

output "control_plane_addresses" {
  description = "The control-plane servers' addresses."
  value = {
    for name, server in merge(
      module.control_plane_0, module.control_plane_1, module.control_plane_2, module.control_plane_3, module.control_plane_4,
    ) : name => server.address
  }
}

output "bootstrap_addresses" {
  description = "The bootstrap server's addresses, while there is one."
  value       = one([for server in module.bootstrap : server.addresses])
}
