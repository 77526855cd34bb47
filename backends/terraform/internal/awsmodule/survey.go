package awsmodule

import (
	"context"
	"fmt"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sync/errgroup"

	"provisioner/backends/terraform/internal/state"
	"provisioner/backends/terraform/internal/survey"
	"provisioner/internal/aws"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
)

// surveyor finds the objects that a set of variables calls for. Targets are
// not sought, since making those again changes nothing.
type surveyor struct {
	*survey.Survey
	*variables
	cloud   *aws.Cloud
	infraID string
}

// Survey implements module.Module.
func (Module) Survey(ctx context.Context, c cloud.Cloud, d *cluster.Description, found *survey.Survey) error {
	clients, ok := c.(*aws.Cloud)
	if !ok {
		return fmt.Errorf("%T is not AWS", c)
	}
	s := surveyor{found, render(d), clients, d.InfraID}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.ec2(ctx) })
	group.Go(func() error { return s.iam(ctx) })
	group.Go(func() error { return s.targetGroups(ctx) })
	group.Go(func() error {
		hosts, err := s.loadBalancers(ctx)
		if err != nil {
			return err
		}
		return s.dns(ctx, hosts)
	})
	return group.Wait()
}

func (s surveyor) owns(key, value *string) bool {
	return sdk.ToString(value) == aws.Owned && (sdk.ToString(key) == aws.ClusterTag(s.infraID) || sdk.ToString(key) == aws.ProviderTag(s.infraID))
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

// remover turns an SDK call into an object's Remove.
func remover[Input, Output, Option any](call func(context.Context, *Input, ...Option) (*Output, error), input *Input) func(context.Context) error {
	return func(ctx context.Context) error {
		if _, err := call(ctx, input); !aws.IsNotFound(err) {
			return err
		}
		return nil
	}
}
