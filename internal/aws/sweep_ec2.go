package aws

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/sweep"
)

// listEC2 turns the facts into items. Load balancers must be listed by now.
func (s *survey) listEC2() {
	s.listInstances()
	s.listStorage()
	s.listAddresses()
	s.listGroups()
	s.listNetwork()
	s.listInterfaces()
	s.keepStrangersConnected()
	if s.scope != bootstrapSet {
		s.listOtherEC2()
	}
}

func (s *survey) ec2Resource(kind string, id *string, list []types.Tag) found {
	t := fromEC2(list)
	return found{
		Item:  resource(kind, text(id), t[nameTag]),
		claim: s.judge(t),
		untag: func(ctx context.Context, keys []string) error {
			pairs := convert(keys, func(key string) types.Tag { return types.Tag{Key: &key, Value: new(Shared)} })
			_, err := s.EC2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{*id}, Tags: pairs})
			return err
		},
	}
}

// plumbing is a part of a VPC that holds no data and serves nobody outside it.
// Without a tag that could name an owner, it goes with a VPC that is ours.
func (s *survey) plumbing(f found, vpc *string) found {
	f.Before = append(f.Before, keys(kindVPC, text(vpc))...)
	if slices.Contains(s.ownedVPCs(), text(vpc)) {
		f.claim = f.claim.presumed(insideEvidence + *vpc)
	}
	return f
}

const insideEvidence = "untagged, and inside the cluster's own "

// keepStrangersConnected holds back the routes and gateways of a VPC in which
// someone else's machine still lives: the untagged ones, which may be theirs,
// and all of them if that machine is another cluster's.
func (s *survey) keepStrangersConnected() {
	routing := []string{kindRouteTable, kindInternetGateway, kindNATGateway, kindEndpoint, kindNetworkACL}
	for i, guest := range s.items {
		if !guest.Foreign || guest.Remove != nil || !slices.Contains([]string{kindInstance, kindInterface, kindBalancer, kindClassicBalancer}, guest.Kind) {
			continue
		}
		neighbour := guest.Kind == kindInstance && s.judge(fromEC2(s.ec2.instances.rows[guest.ID].Tags)).rival != ""
		for _, item := range s.items {
			sameVPC := func(key sweep.Key) bool { return key.Kind == kindVPC && slices.Contains(guest.Before, key) }
			if slices.Contains(routing, item.Kind) && (neighbour || strings.HasPrefix(item.Evidence, insideEvidence)) && slices.ContainsFunc(item.Before, sameVPC) {
				s.items[i].Before = append(s.items[i].Before, item.Key())
			}
		}
	}
}

// adopt tags a resource before a step that would destroy its other evidence.
func (s *survey) adopt(ctx context.Context, id string) error {
	_, err := s.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: EC2Tags(tags{ClusterTag(s.infraID): Owned})})
	return err
}

// listOtherEC2 covers the tagged kinds that have no table.
func (s *survey) listOtherEC2() {
	// These cannot be deleted, and end with what they belong to.
	passing := []string{"sgr-", "sir-"}
	for _, t := range s.ec2.tables(everything) {
		prefix, _ := t.describes()
		passing = append(passing, prefix)
	}
	others, kinds := map[string][]types.Tag{}, map[string]string{}
	for _, tag := range s.ec2.tagged {
		id := text(tag.ResourceId)
		if !slices.ContainsFunc(passing, func(prefix string) bool { return hasPrefix(id, prefix) }) {
			others[id], kinds[id] = append(others[id], types.Tag{Key: tag.Key, Value: tag.Value}), string(tag.ResourceType)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(others)) {
		f := s.ec2Resource(kinds[id], &id, others[id])
		if f.Kind == "" {
			f.Kind = "ec2-resource"
		}
		if remove := s.otherRemover(id); remove != nil {
			f.Before = convert(s.ownedVPCs(), func(vpc string) sweep.Key { return sweep.Key{Kind: kindVPC, ID: vpc} })
			f.Remove = func(ctx context.Context) error {
				if err := unlessGone(remove(ctx)); err != nil {
					return err
				}
				// The index is all that lists these, and it can keep the tags of the dead.
				_, err := s.EC2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{id}, Tags: others[id]})
				return err
			}
		}
		s.add(f)
	}
}

func (s *survey) otherRemover(id string) func(context.Context) error {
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
