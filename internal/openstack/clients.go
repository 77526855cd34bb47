package openstack

import "github.com/gophercloud/gophercloud/v2"

// Network returns the client for Neutron.
func (s *Session) Network() *gophercloud.ServiceClient { return s.network }

// Compute returns the client for Nova.
func (s *Session) Compute() *gophercloud.ServiceClient { return s.compute }

// Volume returns the client for Cinder, or nil where the cloud has none.
func (s *Session) Volume() *gophercloud.ServiceClient { return s.volume }
