output "vpc_id" {
  description = "The cluster's VPC."
  value       = local.vpc_id
}

output "load_balancers" {
  description = "The load balancers' host names."
  value       = { for name, balancer in aws_lb.api : name => balancer.dns_name }
}

output "control_plane_addresses" {
  description = "The control-plane machines' addresses."
  value       = { for name, machine in module.control_plane : name => machine.addresses }
}

output "bootstrap_addresses" {
  description = "The bootstrap machine's addresses, while there is one."
  value       = one([for machine in module.bootstrap : machine.addresses])
}
