package openstack

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"provisioner/internal/model"
)

const ownedServer = `"metadata": {"openshiftClusterID": "$ID"}`

func TestOnlyWhatNeverRanIsMadeAgain(t *testing.T) {
	for launched, bootstrapID := range map[string]string{`null`: "failed", `"2030-01-02T03:04:05.000000"`: "keep-ran"} {
		f := newFake(t, "volumev3")
		f.add("compute/servers",
			`{"id": "`+bootstrapID+`", "name": "$ID-bootstrap", "status": "ERROR", "OS-SRV-USG:launched_at": `+launched+`, `+ownedServer+`}`,
			`{"id": "keep-master", "name": "$ID-master-0", "status": "ERROR", `+ownedServer+`}`)
		f.add("volumev3/volumes",
			`{"id": "failed-root", "name": "$ID-master-1", "status": "error", "description": "$TAG", `+ownedServer+`}`,
			`{"id": "keep-root", "name": "$ID-master-2", "description": "$TAG", `+ownedServer+`}`,
			`{"id": "keep-claim", "status": "error", "metadata": {"cinder.csi.openstack.org/cluster": "$ID"}}`)
		want := startingWith("keep", true, f.left())
		noError(t, f.open().RemoveFailures(t.Context()))
		if diff := cmp.Diff(want, f.left()); diff != "" {
			t.Error(diff)
		}
	}
}

func TestOnlyUnusedDuplicatesAreRemoved(t *testing.T) {
	f := newFake(t)
	f.add("compute/servers",
		`{"id": "failed", "name": "$ID-s", "status": "ERROR", `+ownedServer+`}`,
		`{"id": "keep-server", "name": "$ID-s", "status": "ACTIVE", `+ownedServer+`}`,
		`{"id": "keep-running", "name": "$ID-s", "status": "ACTIVE", `+ownedServer+`}`)
	f.add("network/ports",
		`{"id": "keep-port", "name": "p", "description": "$TAG"}`, `{"id": "second", "name": "p", "description": "$TAG"}`,
		`{"id": "keep-bound", "name": "p", "description": "$TAG", "device_id": "d"}`, `{"id": "keep-foreign", "name": "p"}`,
		`{"id": "keep-single", "name": "q", "description": "$TAG"}`)
	c, want := f.open(), startingWith("keep", true, f.left())
	found, err := c.Server(t.Context(), testID+"-s", "")
	if noError(t, err); found.ID != "keep-server" {
		t.Errorf("of the duplicates, %s was taken", found.ID)
	}
	noError(t, c.RemoveDuplicates(t.Context(), []model.Resource{{Kind: KindServer, ID: found.ID, Name: testID + "-s"}, {Kind: KindPort, ID: "keep-port", Name: "p"}}))
	if diff := cmp.Diff(want, f.left()); diff != "" {
		t.Error(diff)
	}
}

func TestADuplicateThatWillNotGoIsOnlyAWarning(t *testing.T) {
	f := newFake(t, "volumev3")
	f.add("volumev3/volumes", `{"id": "second", "name": "v", `+rootVolume+`}`)
	f.answer("DELETE volumev3/volumes/second", http.StatusBadRequest, nil)
	var log strings.Builder
	c := f.open()
	c.log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	noError(t, c.RemoveDuplicates(t.Context(), []model.Resource{{Kind: KindVolume, ID: "kept", Name: "v"}}))
	if !strings.Contains(log.String(), "second, was not removed: HTTP 400") {
		t.Errorf("the log is %q", log.String())
	}
}
