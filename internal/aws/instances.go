package aws

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"sync"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"

	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

var ec2Instances = defineEC2(kindInstance, "i-", "vpc-id",
	func(r types.Instance) ec2Head { return ec2Head{r.InstanceId, r.VpcId, r.Tags} },
	func(ctx context.Context, api *ec2.Client, f ...types.Filter) ([]types.Instance, error) {
		pages := ec2.NewDescribeInstancesPaginator(api, &ec2.DescribeInstancesInput{Filters: f})
		return Collect(ctx, pages, func(p *ec2.DescribeInstancesOutput) []types.Instance {
			return lo.FlatMap(p.Reservations, func(r types.Reservation, _ int) []types.Instance { return r.Instances })
		})
	})

// Machines lists the cluster's instances, workers included.
func (c *Cloud) Machines(ctx context.Context) ([]model.Machine, error) {
	o := c.owner()
	instances, err := ec2Instances.describe(ctx, c.EC2, Filter("tag-key", o.keys()...))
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
		machines = append(machines, model.Machine{
			Name:           cmp.Or(t[nameTag], text(instance.InstanceId)),
			Role:           o.roleOf(t[nameTag]),
			ID:             text(instance.InstanceId),
			State:          string(stateOf(instance)),
			Zone:           text(lo.FromPtr(instance.Placement).AvailabilityZone),
			PrivateAddress: text(instance.PrivateIpAddress),
			PublicAddress:  text(instance.PublicIpAddress),
		})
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

func (s *search) instances() []types.Instance {
	return convert(s.rows(kindInstance), func(f found) types.Instance { return f.facts.(types.Instance) })
}

func (s *search) ourMachines() []model.Machine { return s.machines(s.instances()) }

func stateOf(instance types.Instance) types.InstanceStateName { return lo.FromPtr(instance.State).Name }

func alive(instance types.Instance) bool {
	return stateOf(instance) != types.InstanceStateNameTerminated
}

// ourInstance also finds one that was terminated a short while ago.
func (s *search) ourInstance(id *string) (instance types.Instance, ok bool) {
	return ec2Instances.get(s, id), s.ec2.rows[kindInstance][text(id)].whose == ours
}

func (o owner) isBootstrapInstance(instance types.Instance) bool {
	t := fromEC2(instance.Tags)
	return o.owns(t) && o.isBootstrapName(t[nameTag])
}

// partOf notes the machine that a disk or an interface goes with.
func (s *search) partOf(f *found, instance types.Instance) {
	f.For = fromEC2(instance.Tags)[nameTag]
	f.Bootstrap, f.ByCluster = s.isBootstrapInstance(instance), s.roleOf(f.For) == model.RoleWorker
}

func (s *search) listInstances() {
	for f, instance := range ec2Instances.all(s) {
		if !alive(instance) {
			continue
		}
		f.Bootstrap, f.Creator = s.isBootstrapName(f.Name), s.scope != bootstrapSet
		f.ByCluster = s.roleOf(f.Name) == model.RoleWorker
		f.Before = s.networkOf(f, instance.SubnetId, instance.SecurityGroups, instance.PublicIpAddress != nil)
		f.After = []sweep.Key{{Kind: kindTarget}}
		terminate := call(s.EC2.TerminateInstances, &ec2.TerminateInstancesInput{InstanceIds: []string{f.ID}})
		poll := func(ctx context.Context) error {
			left, err := ec2Instances.describe(ctx, s.EC2, Filter("instance-id", f.ID))
			if now, lives := lo.Find(left, alive); lives {
				return sweep.Pending("still " + string(stateOf(now)))
			}
			return err
		}
		f.Remove = inOrder(once(s.prepareDisks(instance)),
			deleteAndPoll(stateOf(instance) == types.InstanceStateNameShuttingDown, terminate, poll))
		s.add(f)
	}
}

// readProtections asks about each machine, as no listing has these attributes.
// A denial stops nothing: machines go first, and the rest waits for them.
func (s *search) readProtections(ctx context.Context) error {
	if s.scope != preview {
		return nil
	}
	var reported sync.Once
	return parallel.Each(ctx, parallelReads, s.ourMachines(), func(ctx context.Context, m model.Machine) error {
		if m.State == string(types.InstanceStateNameShuttingDown) {
			return nil
		}
		var names, lifts []string
		// Stop protection makes EC2 refuse a termination too.
		for _, kind := range []string{"Termination", "Stop"} {
			input := &ec2.DescribeInstanceAttributeInput{InstanceId: &m.ID, Attribute: types.InstanceAttributeName("disableApi" + kind)}
			switch out, err := s.EC2.DescribeInstanceAttribute(ctx, input); {
			case isDenied(err):
				reported.Do(func() {
					s.cannotSee("termination-protection", "not checked: "+concise(err).Error())
					// The result of a destroy has only what its last listing could not see.
					s.log.Warn(fmt.Sprintf("termination protection was not checked, so destroy may stop at a protected machine "+
						"after it has terminated the others: %v", concise(err)))
				})
			case IsNotFound(err), isUnsupported(err), ErrorCode(err) == "InvalidParameterValue":
			case err != nil:
				return err
			default:
				if on := cmp.Or(out.DisableApiTermination, out.DisableApiStop); on != nil && sdk.ToBool(on.Value) {
					action := strings.ToLower(kind)
					names = append(names, action+" protection")
					lifts = append(lifts, s.command("ec2", "modify-instance-attribute", "--instance-id", m.ID, "--no-disable-api-"+action))
				}
			}
		}
		if len(names) > 0 {
			s.locked(func() { s.protections[m.ID] = strings.Join(names, " and ") + "; " + strings.Join(lifts, " && ") })
		}
		return nil
	})
}
