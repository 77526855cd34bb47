package aws

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"

	"provisioner/internal/cluster"
	"provisioner/internal/sweep"
)

func emptySearch() *search {
	c := &Cloud{id: cluster.Identity{InfraID: "demo-x7k2p", Region: "us-east-2"}, log: slog.New(slog.DiscardHandler)}
	return c.newSearch(c.owner(), everything)
}

func TestOnlyTheOperatorsNameIsTheRegistrys(t *testing.T) {
	const stem, long = "demo-x7k2p-image-registry-us-east-2", "a-very-long-cluster-name-of-ours-x7k2p"
	for name, want := range map[string]bool{
		stem: true, stem + "-" + strings.Repeat("q", 26): true,
		stem + "-backup": false, stem + "-backup-" + strings.Repeat("q", 19): false, "demo-x7k2p-image-registry-backup": false,
		long + "-image-registry-us-eastq": true,
	} {
		id, _, _ := strings.Cut(name, "-image")
		if got := (owner{infraID: id}).isRegistryBucket(name, "us-east-2"); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

// The emulator has neither locks nor deregistration protection.
func TestProtectedSnapshotsAndImagesStayWhateverTheFlags(t *testing.T) {
	s := emptySearch()
	owned := TagList[types.Tag](tags{ClusterTag(s.infraID): Owned})
	for _, id := range []string{"snap-locked", "snap-boot", "snap-plain"} {
		ec2Snapshots.store(s, types.Snapshot{SnapshotId: &id, Tags: owned})
	}
	s.ec2.locked = []string{"snap-locked"}
	ec2Images.store(s, types.Image{
		ImageId: new("ami-1"), Name: new("demo-x7k2p-ami-us-east-2"), Tags: owned, DeregistrationProtection: new("enabled-with-cooldown"),
		BlockDeviceMappings: []types.BlockDeviceMapping{{Ebs: &types.EbsBlockDevice{SnapshotId: new("snap-boot")}}},
	})
	s.listSnapshots()
	state := sweep.Policy{IncludeData: true}.State(s.listing())
	if len(state.Kept) != 3 || len(state.Resources) != 1 || state.Resources[0].ID != "snap-plain" {
		t.Errorf("kept %v, and not %v", state.Kept, state.Resources)
	}
}

func TestKindsThatHoldDataAreKeptWithTheirCommand(t *testing.T) {
	s := emptySearch()
	for name, want := range map[string]string{
		"rds:r:1:db:shop":                     "--db-instance-identifier shop --region us-east-2",
		"fsx:r:1:file-system/fs-1":            "--file-system-id fs-1 ",
		"rds:r:1:snapshot:awsbackup:job-1":    "delete-recovery-point",
		"backup:r:1:backup-vault:their vault": "'their vault'",
	} {
		if data := s.indexedData(must(arn.Parse("arn:aws:" + name))); data == nil || !data.Always || !strings.Contains(data.Command, want) {
			t.Errorf("%s: %+v", name, data)
		}
	}
}

func TestARecordsValueHasItsRouting(t *testing.T) {
	for want, record := range map[string]dnstypes.ResourceRecordSet{
		"MX TTL=60 10 a.test, 20 b.test": {Type: "MX", TTL: new(int64(60)), ResourceRecords: []dnstypes.ResourceRecord{{Value: new("10 a.test")}, {Value: new("20 b.test")}}},
		"A AliasTarget.DNSName=cdn.test. AliasTarget.HostedZoneId=Z2 SetIdentifier=blue Weight=0": {
			Name: new("www"), Type: "A", SetIdentifier: new("blue"), Weight: new(int64(0)),
			AliasTarget: &dnstypes.AliasTarget{DNSName: new("cdn.test."), HostedZoneId: new("Z2")},
		},
	} {
		if got := recordValue(record); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
