package stages_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"provisioner/backends"
	"provisioner/stages"
)

// A fault is what happens to one call, before or after it has had its effect.
type fault struct {
	Call   string
	Nth    int
	Kind   string // "fail", "cancel" or "panic"
	Effect bool
}

var errInjected = errors.New("injected fault")

type fatalist interface {
	Helper()
	Fatalf(format string, args ...any)
	Errorf(format string, args ...any)
}

// world is a cloud, a backend and a cluster in one. It checks the runner's
// rules as each call arrives.
type world struct {
	t   fatalist
	dir string

	account            string
	marks              []stages.Mark
	protection         string
	network, bootstrap bool
	provisioned        bool // a Provision has returned nil
	complete           bool // the cluster has finished bootstrapping
	// revision counts changes, and is stamped on every collected state.
	revision int

	// What follows is reset for each command.
	fault     fault
	cancel    context.CancelFunc
	calls     []string
	fired     bool
	open      bool
	attempted bool
}

func newWorld(t fatalist, dir string) *world { return &world{t: t, dir: dir, account: "account A"} }

func (w *world) runner(f fault) (context.Context, *stages.Runner) {
	ctx, cancel := context.WithCancel(context.Background())
	w.fault, w.cancel, w.calls, w.fired, w.attempted = f, cancel, nil, false, false
	return ctx, &stages.Runner{
		Dir: w.dir, InfraID: "demo-x7k2p", Cloud: w, Bootstrap: w, DefaultBackend: "first",
		Preflight: func(ctx context.Context) error { return w.call(ctx, "Preflight", nil) },
		OpenBackend: func(string, string) (backends.Backend, error) {
			w.open = true
			return w, nil
		},
	}
}

func (w *world) count(name string) int {
	return len(slices.DeleteFunc(slices.Clone(w.calls), func(call string) bool { return call != name }))
}

func (w *world) call(ctx context.Context, name string, effect func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w.calls = append(w.calls, name)
	faulty := w.fault.Call == name && w.count(name) == max(w.fault.Nth, 1)
	if effect != nil && (!faulty || w.fault.Effect) {
		effect()
	}
	if !faulty {
		return nil
	}
	w.fired = true
	switch w.fault.Kind {
	case "panic":
		panic(errInjected)
	case "cancel":
		w.cancel()
		if w.fault.Effect || ctx.Err() == nil {
			if effect != nil {
				effect()
			}
			return nil // the signal came just too late for this call
		}
		return ctx.Err()
	}
	return errInjected
}

func (w *world) change() { w.revision, w.attempted = w.revision+1, false }

func (w *world) dataFile() string { return filepath.Join(w.dir, ".provisioner", "backend", "data") }

func (w *world) hasData() bool {
	_, err := os.Stat(w.dataFile())
	return err == nil
}

func (w *world) state(source string) *backends.State {
	state := &backends.State{Source: source}
	if w.network {
		state.Resources = []backends.Resource{{Kind: "network", ID: string(rune('A' + w.revision))}}
	}
	if w.bootstrap {
		state.Machines = []backends.Machine{{Name: "demo-x7k2p-bootstrap", Role: backends.RoleBootstrap, Protection: w.protection}}
	}
	return state
}

func (w *world) requireCollected(teardown string) {
	stored, err := stages.ReadInventory(w.dir)
	if err != nil || stored == nil || !slices.Equal(stored.Resources, w.state("").Resources) {
		w.t.Errorf("%s began with %+v (%v) on disk, not the current state; calls: %v", teardown, stored, err, w.calls)
	}
	if w.fired && w.fault.Kind != "cancel" && (w.fault.Call == "CollectState" || w.fault.Call == "Inventory") {
		w.t.Errorf("%s followed a failed collection; calls: %v", teardown, w.calls)
	}
}

func (w *world) Provision(ctx context.Context) error {
	if w.complete {
		w.t.Errorf("Provision ran after completion; calls: %v", w.calls)
	}
	if journal, _ := stages.ReadJournal(w.dir); journal == nil || journal.Backend == "" || journal.Account != w.account {
		w.t.Errorf("Provision ran before its intent was recorded: %+v", journal)
	}
	w.change()
	err := w.call(ctx, "Provision", func() {
		w.network, w.bootstrap = true, true
		if err := errors.Join(os.MkdirAll(filepath.Dir(w.dataFile()), 0o700), os.WriteFile(w.dataFile(), nil, 0o600)); err != nil {
			w.t.Errorf("%v", err)
		}
	})
	w.provisioned = w.provisioned || err == nil
	return err
}

func (w *world) CollectState(ctx context.Context) (*backends.State, error) {
	if !w.open {
		w.t.Errorf("CollectState came after Close; calls: %v", w.calls)
	}
	if !w.hasData() {
		return nil, backends.ErrNoData
	}
	w.attempted = ctx.Err() == nil
	state := w.state("backend")
	state.Files = map[string][]byte{".clusterapi_output/Cluster.yaml": []byte("kind: Cluster\n")}
	return state, w.call(ctx, "CollectState", nil)
}

func (w *world) Inventory(ctx context.Context) (*backends.State, error) {
	w.attempted = ctx.Err() == nil
	return w.state(backends.SourceCloud), w.call(ctx, "Inventory", nil)
}

func (w *world) DestroyBootstrap(ctx context.Context) error {
	w.requireCollected("DestroyBootstrap")
	w.change()
	return w.call(ctx, "DestroyBootstrap", func() { w.bootstrap = false })
}

func (w *world) RemoveBootstrap(ctx context.Context) error {
	if w.count("DestroyBootstrap") == 0 {
		w.requireCollected("RemoveBootstrap")
	}
	w.change()
	return w.call(ctx, "RemoveBootstrap", func() { w.bootstrap = false })
}

func (w *world) Destroy(ctx context.Context) error {
	w.requireCollected("Destroy")
	w.change()
	err := w.call(ctx, "Destroy", func() { w.network, w.bootstrap, w.complete, w.provisioned, w.marks = false, false, false, false, nil })
	w.attempted = err == nil // it ends on an empty listing
	return err
}

func (w *world) Close() error {
	if !w.attempted {
		w.t.Errorf("Close came without a collection attempt since the last change; calls: %v", w.calls)
	}
	w.open = false
	return w.call(context.Background(), "Close", nil)
}

func (w *world) Account(ctx context.Context) (string, error) {
	return w.account, w.call(ctx, "Account", nil)
}

func (w *world) Marks(ctx context.Context) ([]stages.Mark, error) {
	return slices.Clone(w.marks), w.call(ctx, "Marks", nil)
}

func (w *world) Mark(ctx context.Context, mark stages.Mark) error {
	if !w.network {
		return errors.New("nothing carries tags yet")
	}
	return w.call(ctx, "Mark", func() { w.marks = append(w.marks, mark) })
}

func (w *world) Wait(ctx context.Context) error {
	w.change()
	return w.call(ctx, "Wait", func() { w.complete = true })
}

func (w *world) Complete(context.Context) (bool, error) { return w.complete, nil }

func (w *world) Diagnose(ctx context.Context) error { return w.call(ctx, "Diagnose", nil) }
