package aws

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/sweep"
)

// listEC2 turns the facts into items. Load balancers must be listed by now.
func (s *search) listEC2() {
	s.listInstances()
	s.listVolumes()
	s.listSnapshots()
	s.listAddresses()
	s.listGroups()
	s.listNetwork()
	s.listFileSystems()
	s.listInterfaces()
	s.keepOthersConnected()
	s.listOtherEC2()
}

func (s *search) ec2Resource(kind string, id *string, list []types.Tag) found {
	t := fromEC2(list)
	return found{
		Item:  resource(kind, text(id), t[nameTag]),
		claim: s.judge(t),
		untag: func(ctx context.Context, keys []string) error {
			pairs := convert(keys, func(key string) types.Tag { return types.Tag{Key: &key, Value: new(Shared)} })
			_, err := s.EC2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{*id}, Tags: pairs})
			return err
		},
		setTag: func(ctx context.Context, key, value string) error { return s.setEC2Tag(ctx, *id, key, value) },
	}
}

func (f found) with(facts any) found {
	f.facts = facts
	return f
}

// vpcPart judges a part of a VPC that holds no data and serves nobody outside it.
// Without a tag that could name an owner, it goes with a VPC that is ours.
func (s *search) vpcPart(f found, vpc *string) found {
	f.Before = append(f.Before, keys(kindVPC, text(vpc))...)
	if slices.Contains(s.ownedVPCs(), text(vpc)) {
		f.claim = f.claim.presumed(insideEvidence + *vpc)
	}
	return f
}

const insideEvidence = "untagged, and inside the cluster's own "

// keepOthersConnected holds back the routes, gateways and mount targets of a VPC in which
// someone else's machine still lives: the untagged ones, which may be theirs,
// and all of them if that machine is another cluster's.
func (s *search) keepOthersConnected() {
	routing := []string{kindRouteTable, kindInternetGateway, kindNATGateway, kindEndpoint, kindNetworkACL, kindMountTarget}
	for i, guest := range s.items {
		if !guest.Foreign || guest.Remove != nil || !slices.Contains([]string{kindInstance, kindInterface, kindBalancer, kindClassicBalancer}, guest.Kind) {
			continue
		}
		neighbour := guest.Kind == kindInstance && s.judge(fromEC2(s.ec2.instances.rows[guest.ID].Tags)).otherOwner != ""
		for _, item := range s.items {
			sameVPC := func(key sweep.Key) bool { return key.Kind == kindVPC && slices.Contains(guest.Before, key) }
			if slices.Contains(routing, item.Kind) && (neighbour || strings.HasPrefix(item.Evidence, insideEvidence)) && slices.ContainsFunc(item.Before, sameVPC) {
				s.items[i].Before = append(s.items[i].Before, item.Key())
			}
		}
	}
}

// adopt tags a resource before a step that would destroy its other evidence.
func (s *search) adopt(ctx context.Context, id string) error {
	return s.setEC2Tag(ctx, id, ClusterTag(s.infraID), Owned)
}
