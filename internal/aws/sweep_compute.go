package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

func stateOf(instance types.Instance) types.InstanceStateName {
	if instance.State == nil {
		return ""
	}
	return instance.State.Name
}

func alive(instance types.Instance) bool {
	return stateOf(instance) != types.InstanceStateNameTerminated
}

func groupKeys(groups []types.GroupIdentifier) []sweep.Key {
	return keys(kindGroup, convert(groups, func(g types.GroupIdentifier) string { return text(g.GroupId) })...)
}

// ourInstance also finds one that was terminated a short while ago.
func (s *search) ourInstance(id *string) (instance types.Instance, ok bool) {
	instance = s.ec2.instances.rows[text(id)]
	return instance, s.owns(fromEC2(instance.Tags))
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
	for _, instance := range s.ec2.instances.all() {
		if !alive(instance) {
			continue
		}
		f := s.ec2Resource(kindInstance, instance.InstanceId, instance.Tags).with(instance)
		f.Bootstrap, f.Creator = s.isBootstrapName(f.Name), s.scope != bootstrapSet
		f.ByCluster = s.roleOf(f.Name) == model.RoleWorker
		f.Before = slices.Concat(groupKeys(instance.SecurityGroups), keys(kindSubnet, text(instance.SubnetId)), keys(kindVPC, text(instance.VpcId)))
		if instance.PublicIpAddress != nil {
			f.Before = append(f.Before, s.gatewaysOf(instance.VpcId)...)
		}
		f.After = []sweep.Key{{Kind: kindTarget}}
		f.Remove = s.terminator(instance)
		s.add(f)
	}
}

func (s *search) terminator(instance types.Instance) func(context.Context) error {
	id, asked := text(instance.InstanceId), stateOf(instance) == types.InstanceStateNameShuttingDown
	var settled memo[struct{}]
	return func(ctx context.Context) error {
		if _, err := settled.get(func() (struct{}, error) { return struct{}{}, s.settleDisks(ctx, instance) }); err != nil {
			return err
		}
		if !asked {
			if _, err := s.EC2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{id}}); err != nil {
				return err
			}
			asked = true
		}
		instances, err := s.describeInstances(ctx, filters{Filter("instance-id", id)})
		if i := slices.IndexFunc(instances, alive); i >= 0 {
			return sweep.Pending("still " + string(stateOf(instances[i])))
		}
		return err
	}
}

// readProtections asks about each machine, as no listing has these attributes.
func (s *search) readProtections(ctx context.Context) error {
	if s.scope != preview {
		return nil
	}
	return parallel.Each(ctx, parallelReads, s.machines(s.ec2.instances.all()), func(ctx context.Context, m model.Machine) error {
		if m.State == string(types.InstanceStateNameShuttingDown) {
			return nil
		}
		var names, lifts []string
		// Stop protection makes EC2 refuse a termination too.
		for _, action := range []string{"termination", "stop"} {
			attribute := types.InstanceAttributeNameDisableApiTermination
			if action == "stop" {
				attribute = types.InstanceAttributeNameDisableApiStop
			}
			out, err := s.EC2.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{InstanceId: &m.ID, Attribute: attribute})
			switch {
			case isDenied(err):
				s.cannotSee("termination-protection", concise(err).Error())
			case IsNotFound(err), isUnsupported(err), ErrorCode(err) == "InvalidParameterValue":
			case err != nil:
				return err
			default:
				if on := cmp.Or(out.DisableApiTermination, out.DisableApiStop); on != nil && sdk.ToBool(on.Value) {
					names = append(names, action+" protection")
					lifts = append(lifts, s.command("ec2", "modify-instance-attribute", "--instance-id", m.ID, "--no-disable-api-"+action))
				}
			}
		}
		if len(names) > 0 {
			s.lock.Lock()
			defer s.lock.Unlock()
			s.protections[m.ID] = strings.Join(names, " and ") + "; " + strings.Join(lifts, " && ")
		}
		return nil
	})
}

func (s *search) listAddresses() {
	for _, address := range s.ec2.addresses.all() {
		f := s.ec2Resource(kindAddress, address.AllocationId, address.Tags).with(address)
		f.Bootstrap = s.isBootstrapName(f.Name)
		if zone, named := strings.CutPrefix(f.Name, s.infraID+"-eip-"); named && strings.HasPrefix(zone, s.id.Region) {
			f.For = zone
		}
		for _, nat := range s.ec2.nats.all() {
			if natExists(nat) && slices.Contains(addressesOf(nat), f.ID) {
				f.For = s.zoneOf(nat)
			}
		}
		instance, onOurs := s.ourInstance(address.InstanceId)
		if s.isBootstrapInstance(instance) && alive(instance) {
			// Once the machine is gone, nothing may say that this address was its.
			f.Bootstrap, f.Early = true, true
			f.After, f.ProvenBy = []sweep.Key{{Kind: kindTarget}}, keys(kindInstance, text(address.InstanceId))
		} else {
			f.After = append(keys(kindInstance, text(address.InstanceId)), keys(kindInterface, text(address.NetworkInterfaceId))...)
		}
		f.Remove = func(ctx context.Context) error { return s.release(ctx, address, onOurs) }
		s.add(f)
	}
}

// release reads first, as EC2 answers for an address in use with AuthFailure.
func (s *search) release(ctx context.Context, listed types.Address, onOurInstance bool) error {
	addresses, err := s.describeAddresses(ctx, filters{Filter("allocation-id", *listed.AllocationId)})
	if err != nil || len(addresses) == 0 {
		return err
	}
	if now := addresses[0]; text(now.AssociationId) != "" {
		if !onOurInstance || *now.AssociationId != text(listed.AssociationId) {
			return inUse("it is still associated with %s", text(now.NetworkInterfaceId))
		}
		if err := unlessGone(only(s.EC2.DisassociateAddress(ctx, &ec2.DisassociateAddressInput{AssociationId: now.AssociationId}))); err != nil {
			return err
		}
	}
	_, err = s.EC2.ReleaseAddress(ctx, &ec2.ReleaseAddressInput{AllocationId: listed.AllocationId, NetworkBorderGroup: listed.NetworkBorderGroup})
	if ErrorCode(err) == "AuthFailure" { // the read above shows that the credentials are good
		return inUse("%v", concise(err))
	}
	return err
}
