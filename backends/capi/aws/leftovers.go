package aws

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	account "provisioner/internal/aws"
	"provisioner/internal/progress"
	"provisioner/internal/workdir"
)

const (
	leftoverRecordVersion = 1
	// leftoverRecords names the records' folder, and the list in each.
	leftoverRecords = "strays"
)

// leftover is something that the provider made and lost sight of, because it was
// cut off between two calls or a reply was lost. Nothing uses it: AWS would
// refuse to delete it otherwise.
type leftover struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	// Found is the cloud's description of it.
	Found    any `json:"found"`
	remove   func(context.Context) error
	obstacle string
}

// leftoverFinder picks leftovers. vpc is the cluster's, or "" if that is not known.
type leftoverFinder func(built account.Built, vpc string) []leftover

func (p *Platform) removeLeftovers(ctx context.Context, vpc string, find leftoverFinder) error {
	built, err := p.cloud().BuiltNetwork(ctx)
	if err != nil {
		return fmt.Errorf("look for what an interrupted run left: %w", err)
	}
	leftovers := slices.DeleteFunc(find(built, vpc), func(l leftover) bool {
		if l.remove == nil {
			p.job.Log.Warn(fmt.Sprintf("the unused %s %s stays: %s", l.Kind, l.ID, l.obstacle))
		}
		return l.remove == nil
	})
	if len(leftovers) == 0 {
		return nil
	}
	record := filepath.Join(p.job.DataDir, leftoverRecords, time.Now().UTC().Format("20060102T150405.000000")+".json")
	if err := workdir.WriteJSON(record, map[string]any{"version": leftoverRecordVersion, leftoverRecords: leftovers}); err != nil {
		return err
	}
	p.job.Log.Info("removing what the provider made and lost sight of, as recorded in " + record)
	for _, l := range leftovers {
		switch err := l.remove(ctx); {
		case account.IsInUse(err):
			p.job.Log.Warn(fmt.Sprintf("%s %s is in use after all, and stays until destroy", l.Kind, l.ID))
		case err != nil:
			return fmt.Errorf("remove the unused %s %s: %w", l.Kind, l.ID, err)
		default:
			progress.Resource(p.job.Log, l.Kind, l.ID, progress.Deleted)
		}
	}
	return nil
}

// unused returns what the provider made of one kind, and passes the test.
func unused[T any](built account.Built, test func(T) bool) (leftovers []leftover) {
	for _, own := range account.Select[T](built) {
		if own.ByProvider && test(own.Facts) {
			leftovers = append(leftovers, leftover{own.Kind, own.ID, own.Facts, own.Remove, own.Obstacle})
		}
	}
	return leftovers
}

// blockingLeftovers keep the provider from resuming: of two VPCs it adopts neither.
func blockingLeftovers(built account.Built, vpc string) []leftover {
	vpcs := unused(built, func(types.Vpc) bool { return true })
	if len(vpcs) < 2 {
		vpcs = nil
	} else if subnets := account.Select[types.Subnet](built); vpc == "" && len(subnets) > 0 {
		vpc = sdk.ToString(subnets[0].Facts.VpcId)
	} else if vpc == "" {
		vpc = vpcs[0].ID
	}
	return append(
		slices.DeleteFunc(vpcs, func(l leftover) bool { return l.ID == vpc }),
		unused(built, func(g types.InternetGateway) bool { return len(g.Attachments) == 0 })...)
}

// allLeftovers is for a cluster whose network is finished.
func allLeftovers(built account.Built, vpc string) []leftover {
	// A NAT gateway that is still starting has not yet taken up its address.
	reserved := map[string]bool{}
	for _, nat := range account.Select[types.NatGateway](built) {
		for _, address := range nat.Facts.NatGatewayAddresses {
			reserved[sdk.ToString(address.AllocationId)] = true
		}
	}
	return slices.Concat(
		blockingLeftovers(built, vpc),
		unused(built, func(t types.RouteTable) bool { return len(t.Associations) == 0 }),
		unused(built, func(a types.Address) bool {
			return sdk.ToString(a.AssociationId) == "" && !reserved[sdk.ToString(a.AllocationId)]
		}),
		unused(built, func(g elbtypes.TargetGroup) bool { return sdk.ToString(g.VpcId) == vpc && len(g.LoadBalancerArns) == 0 }))
}
