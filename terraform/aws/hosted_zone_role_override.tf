# This file is left out unless var.hosted_zone_role is set. A second provider
# that is in use doubles the time and memory that Terraform spends on providers.
resource "aws_route53_record" "private" {
  provider = aws.private_zone
}
