package aws

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/model"
)

// Machines lists the cluster's instances, workers included.
func (c *Cloud) Machines(ctx context.Context) ([]model.Machine, error) {
	o := c.owner()
	instances, err := c.describeInstances(ctx, filters{Filter("tag-key", o.keys()...)})
	if err != nil {
		return nil, failure("list the cluster's machines", err)
	}
	return o.machines(instances), nil
}

func (o owner) machines(instances []types.Instance) []model.Machine {
	machines := []model.Machine{}
	for _, instance := range instances {
		t := fromEC2(instance.Tags)
		if !alive(instance) || !o.owns(t) {
			continue
		}
		m := model.Machine{
			Name:           cmp.Or(t[nameTag], text(instance.InstanceId)),
			Role:           o.roleOf(t[nameTag]),
			ID:             text(instance.InstanceId),
			State:          string(stateOf(instance)),
			PrivateAddress: text(instance.PrivateIpAddress),
			PublicAddress:  text(instance.PublicIpAddress),
		}
		if instance.Placement != nil {
			m.Zone = text(instance.Placement.AvailabilityZone)
		}
		machines = append(machines, m)
	}
	slices.SortFunc(machines, func(a, b model.Machine) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return machines
}

// Console returns the last 64 KB of a machine's serial console.
func (c *Cloud) Console(ctx context.Context, m model.Machine) (string, error) {
	// Without Latest the output is minutes old, but only Nitro instances have it.
	out, err := c.EC2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &m.ID, Latest: new(true)})
	if ErrorCode(err) == "UnsupportedOperation" {
		out, err = c.EC2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &m.ID})
	}
	if err != nil {
		return "", failure("read the console of "+m.Name, err)
	}
	output, err := base64.StdEncoding.DecodeString(text(out.Output))
	if err != nil {
		return "", fmt.Errorf("decode the console of %s: %w", m.Name, err)
	}
	return string(output), nil
}
