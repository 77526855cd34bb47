package awsmodule

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"provisioner/backends/terraform/internal/state"
	"provisioner/backends/terraform/internal/survey"
	"provisioner/internal/aws"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/parallel"
)

// surveyor finds the objects that a set of variables calls for. Targets are
// not sought, since making those again changes nothing.
type surveyor struct {
	*survey.Survey
	*variables
	cloud *aws.Cloud
	built aws.Built
}

// Survey implements module.Module.
func (Module) Survey(ctx context.Context, c cloud.Cloud, d *cluster.Description, found *survey.Survey) error {
	clients, ok := c.(*aws.Cloud)
	if !ok {
		return fmt.Errorf("%T is not AWS", c)
	}
	built, err := clients.Built(ctx)
	if err != nil {
		return err
	}
	s := surveyor{found, render(d), clients, built}
	vpcID := s.ExistingVPCID
	if s.VPC != nil {
		vpcID = s.network()
	}
	s.instances()
	s.dns()
	return parallel.Run(ctx, s.iam, s.loadBalancers, func(ctx context.Context) error { return s.securityGroups(ctx, vpcID) })
}

// named returns the cluster's resources of one kind and name.
func named[T any](s surveyor, name string) []aws.Own[T] {
	return slices.DeleteFunc(aws.Select[T](s.built), func(own aws.Own[T]) bool { return !strings.EqualFold(own.Name, name) })
}

// has reports whether any of the cluster's resources of one kind passes the test.
func has[T any](s surveyor, test func(T) bool) bool {
	return slices.ContainsFunc(aws.Select[T](s.built), func(own aws.Own[T]) bool { return test(own.Facts) })
}

func (s surveyor) bootstrapModule() state.Address {
	for name, m := range s.Machines {
		if m.Bootstrap {
			return keyed("module.bootstrap", name)
		}
	}
	return ""
}

func keyed(block state.Address, key string) state.Address { return block.Key(key) }
