package aws

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/cluster"
)

func TestADeniedReadOfProtectionIsReportedOnceAsNotChecked(t *testing.T) {
	staticLogin(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "<R><Errors><Error><Code>UnauthorizedOperation</Code></Error></Errors></R>", http.StatusForbidden)
	}))
	var output strings.Builder
	c := must(open(t, cluster.Identity{}, nil))
	c.log = slog.New(slog.NewTextHandler(&output, &slog.HandlerOptions{Level: slog.LevelWarn}))
	s := c.newSearch(c.owner(), preview)
	for _, id := range []string{"i-1", "i-2"} {
		ec2Instances.store(s, types.Instance{InstanceId: &id, Tags: TagList[types.Tag](tags{ClusterTag(s.infraID): Owned})})
	}
	if err := s.readProtections(t.Context()); err != nil {
		t.Fatalf("the denial stops a destroy: %v", err)
	}
	if unseen := s.listing().Unseen; len(unseen) != 1 || !strings.HasPrefix(unseen[0].Reason, "not checked: EC2 DescribeInstanceAttribute") {
		t.Errorf("unseen: %v", unseen)
	}
	if strings.Count(output.String(), "termination protection was not checked") != 1 {
		t.Errorf("the warnings are: %q", output.String())
	}
}
