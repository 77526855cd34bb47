package aws

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// readOtherEC2 reads all the tags of the kinds that have no table, since ours
// alone would not show that another cluster owns one too.
func (s *search) readOtherEC2(ctx context.Context) error {
	// These cannot be deleted, and end with what they belong to.
	covered := []string{"sgr-", "sir-"}
	for _, t := range s.ec2.tables(everything) {
		_, prefix, _ := t.describes()
		covered = append(covered, prefix)
	}
	ids := slices.DeleteFunc(distinct(s.ec2.tagged, func(tag types.TagDescription) string { return text(tag.ResourceId) }), func(id string) bool {
		return slices.ContainsFunc(covered, func(prefix string) bool { return isIDOf(id, prefix) })
	})
	for batch := range slices.Chunk(ids, mostFilterValues) {
		all, err := s.describeTags(ctx, filters{Filter("resource-id", batch...)})
		if err != nil {
			return err
		}
		s.ec2.otherTags = append(s.ec2.otherTags, all...)
	}
	return nil
}

func (s *search) listOtherEC2() {
	others, kinds := map[string][]types.Tag{}, map[string]string{}
	for _, tag := range s.ec2.otherTags {
		id := text(tag.ResourceId)
		others[id], kinds[id] = append(others[id], types.Tag{Key: tag.Key, Value: tag.Value}), string(tag.ResourceType)
	}
	for _, id := range slices.Sorted(maps.Keys(others)) {
		f := s.ec2Resource(kinds[id], &id, others[id])
		if f.Kind == "" {
			f.Kind = "ec2-resource"
		}
		if remove := s.otherRemover(id); remove != nil {
			f.Before = keys(kindVPC, s.ownedVPCs()...)
			f.Remove = func(ctx context.Context) error {
				if err := unlessGone(remove(ctx)); err != nil {
					return err
				}
				// The index is all that lists these, and it can keep the tags of the dead.
				ourTags := slices.DeleteFunc(slices.Clone(others[id]), func(t types.Tag) bool { return !s.owns(fromEC2([]types.Tag{t})) })
				return only(s.EC2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{id}, Tags: ourTags}))
			}
		}
		s.add(f)
	}
}

func (s *search) otherRemover(id string) func(context.Context) error {
	prefix, _, _ := strings.Cut(id, "-")
	return map[string]func(context.Context) error{
		"cagw": func(ctx context.Context) error {
			return only(s.EC2.DeleteCarrierGateway(ctx, &ec2.DeleteCarrierGatewayInput{CarrierGatewayId: &id}))
		},
		"eigw": func(ctx context.Context) error {
			return only(s.EC2.DeleteEgressOnlyInternetGateway(ctx, &ec2.DeleteEgressOnlyInternetGatewayInput{EgressOnlyInternetGatewayId: &id}))
		},
		"lt": func(ctx context.Context) error {
			return only(s.EC2.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &id}))
		},
		"pcx": func(ctx context.Context) error {
			err := only(s.EC2.DeleteVpcPeeringConnection(ctx, &ec2.DeleteVpcPeeringConnectionInput{VpcPeeringConnectionId: &id}))
			if ErrorCode(err) == "InvalidStateTransition" { // deleted or failed before
				return nil
			}
			return err
		},
		"pg": func(ctx context.Context) error {
			out, err := s.EC2.DescribePlacementGroups(ctx, &ec2.DescribePlacementGroupsInput{GroupIds: []string{id}})
			if ErrorCode(err) == "InvalidPlacementGroup.Unknown" || err == nil && len(out.PlacementGroups) == 0 {
				return nil
			} else if err != nil {
				return err
			}
			return only(s.EC2.DeletePlacementGroup(ctx, &ec2.DeletePlacementGroupInput{GroupName: out.PlacementGroups[0].GroupName}))
		},
	}[prefix]
}
