package client

import (
	"slices"
	"testing"

	"provisioner/backends"
)

func TestPlanPairsEachExistingResourceOnce(t *testing.T) {
	var actions []Action
	for _, planned := range planResources([]WantedResource{
		{Kind: "nat-gateway"}, {Kind: "nat-gateway"}, {Kind: "dns-record", Name: "api.demo.test"},
		{Kind: "instance", Name: "demo-master-1"}, {Kind: "subnet", Name: "subnet-a", Existing: true},
	}, []backends.Resource{
		{Kind: "nat-gateway", Name: "any"}, {Kind: "dns-record", Name: "api.demo.test."}, {Kind: "instance", Name: "demo-master-0"},
	}) {
		actions = append(actions, planned.Action)
	}
	if want := []Action{Keep, Create, Keep, Create, Use}; !slices.Equal(actions, want) {
		t.Errorf("got %v, want %v", actions, want)
	}
}
