package aws

import (
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// The emulator gives load balancers no interfaces, and AWS keeps them for minutes.
func TestManagedInterfacesAreWatchedAndNeverDeleted(t *testing.T) {
	s := emptySearch()
	owned := tags{ClusterTag(s.infraID): Owned}
	ec2Subnets.store(s, types.Subnet{SubnetId: new("subnet-1"), Tags: TagList[types.Tag](owned)})
	for name, t := range map[string]tags{"ours": owned, "theirs": {}} {
		f := s.tagged(kindBalancer, "arn:aws:elasticloadbalancing:r:1:loadbalancer/net/"+name+"/1", name, t)
		f.Before = keys(kindSubnet, "subnet-1")
		s.add(f)
	}
	for id, description := range map[string]string{
		"eni-ours": "ELB net/ours/1", "eni-theirs": "ELB net/theirs/1", "eni-deleted": "ELB net/deleted/1", "eni-database": "RDSNetworkInterface",
	} {
		ec2Interfaces.store(s, types.NetworkInterface{NetworkInterfaceId: &id, Description: &description, RequesterManaged: new(true), SubnetId: new("subnet-1")})
	}
	s.listEC2()
	s.narrow()
	for id, watched := range map[string]bool{"eni-ours": true, "eni-deleted": true, "eni-theirs": false, "eni-database": false} {
		at := slices.IndexFunc(s.items, func(item found) bool { return item.ID == id })
		if at < 0 {
			t.Fatalf("%s is not listed", id)
		}
		if item := s.items[at]; !item.Foreign || (item.Remove != nil) != watched || !slices.Equal(item.Before, keys(kindSubnet, "subnet-1")) {
			t.Errorf("%s: %+v", id, item)
		}
	}
}
