package stages_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"provisioner/backends"
	"provisioner/stages"
)

// slowWorld takes minutes to provision, and overwrites its tags halfway.
type slowWorld struct {
	*world
	mu sync.Mutex
	// seen is whether the cloud had the preserved mark, at the end of each minute.
	seen []bool
}

func (w *slowWorld) Provision(ctx context.Context) error {
	for _, step := range []func(){func() {}, func() { w.network = true }, func() { w.marks = nil }} {
		w.mu.Lock()
		step()
		w.mu.Unlock()
		time.Sleep(time.Minute)
		marks, _ := w.Marks(ctx)
		w.seen = append(w.seen, slices.Contains(marks, stages.MarkPreserved))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.world.Provision(ctx)
}

func (w *slowWorld) Marks(ctx context.Context) ([]stages.Mark, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.world.Marks(ctx)
}

func (w *slowWorld) Mark(ctx context.Context, mark stages.Mark) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.world.Mark(ctx, mark)
}

func TestThePreservedMarkReachesTheCloudWhileProvisionRuns(t *testing.T) {
	for _, preserve := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			w := &slowWorld{world: newWorld(t, t.TempDir())}
			ctx, runner := w.runner(fault{})
			runner.Cloud = w
			runner.OpenBackend = func(string, string) (backends.Backend, error) {
				w.open = true
				return w, nil
			}
			if _, err := runner.Apply(ctx, stages.ApplyOptions{Preserve: preserve, NoWait: true}); err != nil {
				t.Fatal(err)
			}
			if want := []bool{false, preserve, preserve}; !slices.Equal(w.seen, want) {
				t.Errorf("preserve %t: the mark was there %v, want %v", preserve, w.seen, want)
			}
		})
	}
}
