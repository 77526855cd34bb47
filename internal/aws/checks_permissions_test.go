package aws

import (
	"os"
	"path"
	"regexp"
	"slices"
	"testing"

	"provisioner/internal/cluster"
)

func wantDocumented(t *testing.T, actions []string) {
	t.Helper()
	granted := regexp.MustCompile(`"([a-z0-9]+:[A-Za-z*]+)"`).FindAllStringSubmatch(string(must(os.ReadFile("../../docs/permissions.md"))), -1)
	for _, action := range actions {
		if !slices.ContainsFunc(granted, func(pattern []string) bool { return must(path.Match(pattern[1], action)) }) {
			t.Errorf("docs/permissions.md does not grant %s", action)
		}
	}
}

func TestPreflightAsksOnlyForDocumentedAndNeededPermissions(t *testing.T) {
	everything := &cluster.Description{AWS: &cluster.AWS{
		ImageCopy: &cluster.ImageCopy{}, Profiles: []cluster.Profile{{}}, DNS: cluster.DNS{Records: []cluster.Record{{}}},
	}}
	wantDocumented(t, slices.Concat(neededActions(everything)))

	existing := &cluster.Description{AWS: &cluster.AWS{
		VPC: cluster.VPC{Existing: true}, Profiles: []cluster.Profile{{Existing: true}}, DNS: cluster.DNS{PrivateZoneID: "Z1"},
	}}
	for _, action := range slices.Concat(neededActions(existing)) {
		if regexp.MustCompile(`Vpc|Subnet|Gateway|Profile|HostedZone|(Create|Delete)Role|Image`).MatchString(action) {
			t.Errorf("a cluster that uses what exists is said to need %s", action)
		}
	}
}
