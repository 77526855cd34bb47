package capi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"provisioner/internal/kube"
	"provisioner/internal/parallel"
	"provisioner/internal/progress"
)

// A controller's pause after repeated errors grows to a quarter of an hour.
const retryProblemsEvery = 15 * time.Second

// follower is one wait for the controllers.
type follower struct {
	*Backend
	wait *progress.Wait
	seen map[schema.GroupVersionKind]map[string]*Object
	// oldEvents are the versions of the events that precede the wait.
	oldEvents   map[string]string
	shown       map[string]bool
	lastProblem string
}

// follow watches the cluster's objects until pending has nothing to list. It
// shows the provider's errors as they come, and ends at a permanent one.
func (b *Backend) follow(ctx context.Context, name string, pending func(records) []string) (records, error) {
	f := &follower{Backend: b, wait: progress.StartWait(b.job.Log, name), seen: map[schema.GroupVersionKind]map[string]*Object{}, shown: map[string]bool{}}
	defer f.wait.End()
	watchers, ctx := parallel.WithContext(ctx)
	defer func() { _ = watchers.Wait() }() // a watcher's panic is the context's cause
	ctx, cancel := context.WithTimeoutCause(ctx, b.options.Timeout, fmt.Errorf("not done in %s", b.options.Timeout))
	defer cancel()

	kinds := []schema.GroupVersionKind{clusterKind, machineKind, eventKind, b.platform.Kinds().Cluster, b.platform.Kinds().Machine}
	snapshots := make(chan kube.Snapshot)
	for _, kind := range kinds {
		watchers.Go(func() error {
			b.client.Watch(ctx, kind, b.namespace, snapshots)
			return nil
		})
	}
	retry := time.NewTicker(retryProblemsEvery)
	defer retry.Stop()
	for {
		select {
		case <-ctx.Done():
			return records{}, fmt.Errorf("wait for %s: %w; last seen: %s%s", name, context.Cause(ctx), f.wait.Last(), f.lastProblem)
		case <-retry.C:
			f.retryProblems(ctx)
			continue
		case snapshot := <-snapshots:
			if !f.take(snapshot) || len(f.seen) < len(kinds) {
				continue
			}
		}
		r := f.records()
		f.reportResources(r)
		waiting := pending(r)
		if len(waiting) == 0 {
			return r, nil
		}
		if err := f.reportProblems(r); err != nil {
			return r, err
		}
		f.wait.Observe(strings.Join(waiting, "; "))
	}
}

func (f *follower) take(snapshot kube.Snapshot) bool {
	if snapshot.Err != nil && snapshot.Kind != eventKind { // events are a help, not a need
		f.wait.Observe("the management plane does not answer: " + snapshot.Err.Error())
		return false
	}
	if snapshot.Kind == eventKind && f.oldEvents == nil && snapshot.Err == nil {
		f.oldEvents = map[string]string{}
		for name, event := range snapshot.Objects {
			f.oldEvents[name] = event.GetResourceVersion()
		}
	}
	f.seen[snapshot.Kind] = snapshot.Objects
	return true
}

func (f *follower) records() records {
	kinds := f.platform.Kinds()
	return records{
		cluster: f.seen[clusterKind][f.infraID()], infraCluster: f.seen[kinds.Cluster][f.infraID()],
		machines: sorted(f.seen[machineKind]), infraMachines: sorted(f.seen[kinds.Machine]),
	}
}

func sorted(objects map[string]*Object) []*Object {
	return slices.SortedFunc(maps.Values(objects), func(a, b *Object) int { return strings.Compare(a.GetName(), b.GetName()) })
}

func (f *follower) reportResources(r records) {
	if f.reported == nil {
		return
	}
	for _, resource := range f.platform.Inventory(r.infraCluster, r.infraMachines).Resources {
		if key := resource.Kind + " " + resource.ID; !f.reported[key] && !resource.Shared {
			f.reported[key] = true
			progress.Resource(f.job.Log, resource.Kind, cmp.Or(resource.Name, resource.ID), progress.Created)
		}
	}
}

func (f *follower) reportProblems(r records) error {
	for _, o := range r.infrastructure() {
		if paused(o) {
			continue
		}
		for _, p := range problemsOf(o) {
			if p.final || f.platform.Permanent(p.message) {
				return f.failure(p)
			}
			f.show(p)
		}
	}
	for name, event := range f.seen[eventKind] {
		if kube.String(event.Object, "type") != "Warning" || f.oldEvents[name] == event.GetResourceVersion() {
			continue
		}
		about := kube.Map(event.Object, "involvedObject")
		p := problem{object: kube.String(about, "kind") + " " + kube.String(about, "name"), message: kube.String(event.Object, "message")}
		switch {
		case kube.String(about, "kind") == f.platform.Kinds().Machine.Kind && f.platform.Permanent(p.message):
			// A machine's errors do not all reach its conditions.
			return f.failure(p)
		case kube.String(about, "kind") == f.platform.Kinds().Cluster.Kind || strings.Contains(p.message, "error"):
			f.show(p)
		}
	}
	return nil
}

func (f *follower) failure(p problem) error {
	return fmt.Errorf("the %s provider cannot go on: %s", f.platform.Kinds().Provider, f.job.Secrets.String(p.String()))
}

func (f *follower) show(p problem) {
	if p.message != balancerStarting && !f.shown[p.key()] {
		f.shown[p.key()] = true
		text := f.job.Secrets.String(p.String())
		f.lastProblem = "; the provider's last error: " + text
		f.job.Log.Warn(text)
	}
}

func (f *follower) retryProblems(ctx context.Context) {
	for _, o := range f.records().infrastructure() {
		if !paused(o) && (len(problemsOf(o)) > 0 || o.GetKind() == f.platform.Kinds().Machine.Kind && !f.finished(o)) {
			f.nudge(ctx, o)
		}
	}
}

// nudge makes a controller look at an object now. It would in time anyway.
func (b *Backend) nudge(ctx context.Context, o *Object) {
	if err := b.client.Annotate(ctx, o, nudgeAnnotation, now()); err != nil && ctx.Err() == nil {
		b.job.Log.Debug(err.Error())
	}
}
