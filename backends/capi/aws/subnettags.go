package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	account "provisioner/internal/aws"
)

// subnetTag is a tag that the provider puts on an existing subnet, unless its
// TagUnmanagedNetworkResources gate is off.
type subnetTag struct {
	Subnet string `json:"subnet"`
	Key    string `json:"key"`
	Value  string `json:"value"`
	// Original is nil if the subnet had no such tag.
	Original *string `json:"original,omitempty"`
}

// RecordOriginals notes the tags of existing subnets that the provider may add
// or overwrite. The cluster's own tag is left to the sweep.
func (p *Platform) RecordOriginals(ctx context.Context) (string, error) {
	if !p.spec().VPC.Existing {
		return "", nil
	}
	var changes []subnetTag
	for _, subnet := range p.providerSubnets() {
		originals, err := p.subnetTags(ctx, subnet.ID)
		if err != nil {
			return "", fmt.Errorf("read the tags of %s: %w", subnet.ID, err)
		}
		added := map[string]string{}
		maps.Copy(added, p.spec().UserTags)
		// The provider has its own way to tell which of the two a subnet gets.
		added["kubernetes.io/role/elb"], added["kubernetes.io/role/internal-elb"] = "1", "1"
		for _, key := range slices.Sorted(maps.Keys(added)) {
			if original, tagged := originals[key]; !tagged {
				changes = append(changes, subnetTag{subnet.ID, key, added[key], nil})
			} else if original != added[key] {
				changes = append(changes, subnetTag{subnet.ID, key, added[key], &original})
			}
		}
	}
	record, err := json.Marshal(changes)
	return string(record), err
}

// RestoreOriginals undoes each recorded change that the provider did make.
func (p *Platform) RestoreOriginals(ctx context.Context, record string) error {
	var changes []subnetTag
	if err := json.Unmarshal([]byte(record), &changes); err != nil {
		return fmt.Errorf("read the record of the subnets' tags: %w", err)
	}
	bySubnet := map[string][]subnetTag{}
	for _, change := range changes {
		bySubnet[change.Subnet] = append(bySubnet[change.Subnet], change)
	}
	var failures []error
	for _, subnet := range slices.Sorted(maps.Keys(bySubnet)) {
		if err := p.restoreSubnet(ctx, subnet, bySubnet[subnet]); err != nil {
			failures = append(failures, fmt.Errorf("%s may keep userTags and a kubernetes.io/role/ tag that the provider gave it: %w", subnet, err))
		}
	}
	return errors.Join(failures...)
}

func (p *Platform) restoreSubnet(ctx context.Context, subnet string, changes []subnetTag) error {
	current, err := p.subnetTags(ctx, subnet)
	if err != nil {
		return err
	}
	added, overwritten := map[string]string{}, map[string]string{}
	for _, change := range changes {
		switch value, tagged := current[change.Key]; {
		case !tagged || value != change.Value:
		case change.Original == nil:
			added[change.Key] = value
		default:
			overwritten[change.Key] = *change.Original
		}
	}
	if len(overwritten) > 0 {
		_, err = p.cloud().EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{subnet}, Tags: account.EC2Tags(overwritten)})
	}
	if len(added) > 0 && err == nil { // with no tags named, this call would delete them all
		_, err = p.cloud().EC2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{subnet}, Tags: account.EC2Tags(added)})
	}
	return err
}

// subnetTags returns none for a subnet that is gone.
func (p *Platform) subnetTags(ctx context.Context, subnet string) (map[string]string, error) {
	input := &ec2.DescribeSubnetsInput{Filters: []types.Filter{account.Filter("subnet-id", subnet)}}
	found, err := account.Collect(ctx, ec2.NewDescribeSubnetsPaginator(p.cloud().EC2, input),
		func(page *ec2.DescribeSubnetsOutput) []types.Subnet { return page.Subnets })
	tags := map[string]string{}
	for _, s := range found {
		for _, tag := range s.Tags {
			tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
		}
	}
	return tags, err
}
