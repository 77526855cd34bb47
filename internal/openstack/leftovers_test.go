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

func TestOnlyUnusedTwinsAreRemoved(t *testing.T) {
	f := newFake(t)
	f.add("compute/servers",
		`{"id": "failed", "name": "s", "status": "ERROR", `+ownedServer+`}`,
		`{"id": "keep-server", "name": "s", "status": "ACTIVE", `+ownedServer+`}`,
		`{"id": "keep-running", "name": "s", "status": "ACTIVE", `+ownedServer+`}`)
	f.add("network/ports",
		`{"id": "keep-port", "name": "p", "description": "$TAG"}`, `{"id": "twin", "name": "p", "description": "$TAG"}`,
		`{"id": "keep-bound", "name": "p", "description": "$TAG", "device_id": "d"}`, `{"id": "keep-foreign", "name": "p"}`,
		`{"id": "keep-single", "name": "q", "description": "$TAG"}`)
	c, want := f.open(), startingWith("keep", true, f.left())
	found, err := c.Server(t.Context(), "s", "")
	if noError(t, err); found.ID != "keep-server" {
		t.Errorf("of the twins, %s was taken", found.ID)
	}
	noError(t, c.RemoveTwins(t.Context(), []model.Resource{{Kind: KindServer, ID: found.ID, Name: "s"}, {Kind: KindPort, ID: "keep-port", Name: "p"}}))
	if diff := cmp.Diff(want, f.left()); diff != "" {
		t.Error(diff)
	}
}

func TestATwinThatWillNotGoIsOnlyAWarning(t *testing.T) {
	f := newFake(t, "volumev3")
	f.add("volumev3/volumes", `{"id": "twin", "name": "v", "status": "downloading", `+ownedServer+`}`)
	f.answer("DELETE volumev3/volumes/twin", http.StatusBadRequest, nil)
	var log strings.Builder
	c := f.open()
	c.log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	noError(t, c.RemoveTwins(t.Context(), []model.Resource{{Kind: KindVolume, ID: "kept", Name: "v"}}))
	if !strings.Contains(log.String(), "twin, was not removed: HTTP 400") {
		t.Errorf("the log is %q", log.String())
	}
}
