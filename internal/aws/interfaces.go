package aws

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/sweep"
)

var ec2Interfaces = defineEC2(kindInterface, "eni-", "vpc-id",
	func(r types.NetworkInterface) ec2Head { return ec2Head{r.NetworkInterfaceId, r.VpcId, r.TagSet} },
	func(ctx context.Context, api *ec2.Client, f ...types.Filter) ([]types.NetworkInterface, error) {
		pages := ec2.NewDescribeNetworkInterfacesPaginator(api, &ec2.DescribeNetworkInterfacesInput{Filters: f})
		return Collect(ctx, pages, func(p *ec2.DescribeNetworkInterfacesOutput) []types.NetworkInterface { return p.NetworkInterfaces })
	})

// listInterfaces comes after all that can have an interface. An interface is
// the sign of somebody's workload, so being in our VPC does not make it ours.
func (s *search) listInterfaces() {
	for f, eni := range ec2Interfaces.all(s) {
		f.Before = s.networkOf(f, eni.SubnetId, eni.Groups, eni.Association != nil)
		if parent, managed := s.parentOf(eni); managed {
			s.append(found{Item: s.watched(f.Item, parent)})
			continue
		}
		f.Bootstrap = s.isBootstrapName(f.Name)
		if a := eni.Attachment; a != nil && a.InstanceId != nil {
			f.After = keys(kindInstance, *a.InstanceId)
			instance, ok := s.ourInstance(a.InstanceId)
			if ok && (sdk.ToBool(a.DeleteOnTermination) || sdk.ToInt32(a.DeviceIndex) == 0 && !alive(instance)) {
				s.partOf(&f, instance)
				if f.whose != ours {
					f.ownership = oursBy("goes with the cluster's instance " + *a.InstanceId)
				}
			} else if ok && f.whose != ours {
				// Whether it is in the way shows once the instance has let go of it.
				continue
			}
		}
		if f.whose < shared {
			f.Obstacle = foreignInterface(eni)
		}
		f.Remove = func(ctx context.Context) error {
			_, err := s.EC2.DeleteNetworkInterface(ctx, &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: eni.NetworkInterfaceId})
			return inUseIf("InvalidParameterValue", err) // EC2's code for one that is still attached
		}
		s.add(f)
	}
}

func foreignInterface(eni types.NetworkInterface) string {
	about := ""
	if text(eni.Description) != "" {
		about = fmt.Sprintf(", described as %q,", *eni.Description)
	}
	if eni.Attachment != nil && eni.Attachment.InstanceId != nil {
		about += " of " + *eni.Attachment.InstanceId
	}
	return fmt.Sprintf("this interface%s in %s does not belong to the cluster and is in the way; delete or move it, or what made it", about, text(eni.SubnetId))
}

var managedDescription = regexp.MustCompile(`^(?:ELB (\S+)|Interface for NAT Gateway (\S+)|VPC Endpoint Interface (\S+)|EFS mount target for (\S+) .*)$`)

// parentOf recognises an interface that AWS removes by itself, some time after
// the gateway, endpoint, load balancer or file system that it serves.
func (s *search) parentOf(eni types.NetworkInterface) (parent sweep.Key, managed bool) {
	id := text(eni.NetworkInterfaceId)
	for f, nat := range ec2NATs.all(s) {
		if slices.ContainsFunc(nat.NatGatewayAddresses, func(a types.NatGatewayAddress) bool { return text(a.NetworkInterfaceId) == id }) {
			return f.Key(), true
		}
	}
	for f, endpoint := range ec2Endpoints.all(s) {
		if slices.Contains(endpoint.NetworkInterfaceIds, id) {
			return f.Key(), true
		}
	}
	if mount, listed := s.mountInterfaces[id]; listed {
		return mount, true
	}
	match := managedDescription.FindStringSubmatch(text(eni.Description))
	if match == nil || !sdk.ToBool(eni.RequesterManaged) {
		return sweep.Key{}, false
	}
	for _, item := range s.items {
		if item.Kind == kindBalancer && strings.HasSuffix(item.ID, ":loadbalancer/"+match[1]) {
			return item.Key(), true
		}
	}
	for i, kind := range []string{kindClassicBalancer, kindNATGateway, kindEndpoint} {
		if match[i+1] != "" {
			return sweep.Key{Kind: kind, ID: match[i+1]}, true
		}
	}
	// It outlives a mount target of ours, or else serves someone else's file system.
	listed := slices.ContainsFunc(s.fileSystems, func(system fileSystem) bool { return text(system.FileSystemId) == match[4] })
	return sweep.Key{Kind: kindMountTarget, ID: id}, listed
}

// watched waits for a managed interface to go, unless its parent is to stay.
func (s *search) watched(item sweep.Item, parent sweep.Key) sweep.Item {
	if slices.ContainsFunc(s.items, func(other found) bool { return other.Key() == parent && (other.Foreign || other.Shared) }) {
		return asForeign(item, "it serves "+parent.Kind+" "+parent.ID+", which is not this cluster's")
	}
	item.Foreign, item.After = true, []sweep.Key{parent}
	item.Remove = func(ctx context.Context) error {
		left, err := ec2Interfaces.describe(ctx, s.EC2, Filter("network-interface-id", item.ID))
		if len(left) > 0 {
			return sweep.Pending("AWS has yet to remove this interface of " + parent.ID)
		}
		return err
	}
	return item
}
