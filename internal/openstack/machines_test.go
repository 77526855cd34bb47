package openstack

import (
	"encoding/json"
	"testing"

	"provisioner/internal/model"
)

func TestAMachinesAddressIsThatOfItsFirstPort(t *testing.T) {
	var v server
	noError(t, json.Unmarshal([]byte(`{"id": "i", "name": "`+testID+`-master-0", "status": "ACTIVE", "addresses": {
		"provider": [{"addr": "10.0.0.9", "OS-EXT-IPS:type": "fixed"}, {"addr": "192.0.2.9", "OS-EXT-IPS:type": "floating"}],
		"backup": [{"addr": "10.8.0.9", "OS-EXT-IPS:type": "fixed"}]}}`), &v))
	want := model.Machine{
		Name: testID + "-master-0", Role: model.RoleControlPlane, ID: "i", State: "active", PrivateAddress: "10.0.0.9", PublicAddress: "192.0.2.9",
	}
	if got := (&Cloud{infraID: testID}).machine(v); got != want {
		t.Errorf("got %+v", got)
	}
}
