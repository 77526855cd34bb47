package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"provisioner/backends"
	"provisioner/internal/assets"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/workdir"
	"provisioner/stages"
)

func master(name, state string) backends.Machine {
	return backends.Machine{Name: name, Role: backends.RoleControlPlane, State: state}
}

func TestAClusterNamesWhatItsControlPlaneLacks(t *testing.T) {
	s := &session{job: cloud.Job{Description: &Description{AWS: &cluster.AWS{ControlPlane: []cluster.Instance{{Name: "a"}, {Name: "b"}}}}}}
	for _, tc := range []struct {
		machines []backends.Machine
		want     string // missing, stopped, down
	}{
		{[]backends.Machine{master("a", "running"), master("replacement", "ACTIVE")}, "[] [] false"},
		{[]backends.Machine{master("a", "running"), master("a", "running")}, "[b] [] false"},
		{[]backends.Machine{master("a", "running"), master("b", "stopped")}, "[] [b] false"},
		{[]backends.Machine{master("b", "shutoff"), {Name: "a", Role: backends.RoleWorker, State: "running"}}, "[a] [b] true"},
		{nil, "[a b] [] true"},
	} {
		journal := &stages.Journal{Marks: []stages.Mark{stages.MarkBootstrapComplete}}
		c := s.newCluster(journal, &backends.State{CollectedAt: time.Now(), Machines: tc.machines})
		if got := fmt.Sprint(c.Missing, c.Stopped, c.Down); got != tc.want {
			t.Errorf("%v: got %s, want %s", tc.machines, got, tc.want)
		}
	}
}

type cloudWithMaster struct{ cloud.Cloud }

func (cloudWithMaster) Machines(context.Context) ([]backends.Machine, error) {
	return []backends.Machine{master("a", "running")}, nil
}

func TestAnAPIThatDoesNotAnswerIsNotTakenForNotUp(t *testing.T) {
	const closed = 0
	for status, cannotTell := range map[int]bool{http.StatusOK: false, http.StatusServiceUnavailable: true, http.StatusUnauthorized: true, closed: true} {
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			fmt.Fprint(w, `{"apiVersion":"v1","kind":"List","items":[]}`)
		}))
		if t.Cleanup(api.Close); status == closed {
			api.Close()
		}
		s := &session{dir: t.TempDir(), job: cloud.Job{Cloud: cloudWithMaster{}}}
		if err := workdir.WriteFile(filepath.Join(s.dir, assets.KubeconfigFile), fmt.Appendf(nil,
			`{"clusters":[{"name":"c","cluster":{"server":%q}}],"contexts":[{"name":"c","context":{"cluster":"c"}}],"current-context":"c"}`, api.URL)); err != nil {
			t.Fatal(err)
		}
		complete, err := (&bootstrapView{session: s}).Complete(t.Context())
		if complete || err == nil || errors.Is(err, stages.ErrCannotTell) != cannotTell {
			t.Errorf("status %d: got %t and %v", status, complete, err)
		}
	}
}
