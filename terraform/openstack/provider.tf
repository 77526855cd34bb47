terraform {
  required_version = ">= 1.10"

  required_providers {
    openstack = {
      source  = "terraform-provider-openstack/openstack"
      version = "3.4.0"
    }
  }
}

# The cloud and the credentials come from OS_CLOUD or the other OS_* variables.
provider "openstack" {
  max_retries = 12
}
