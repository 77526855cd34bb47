package management

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"provisioner/internal/kube"
	"provisioner/internal/parallel"
	"provisioner/internal/workdir"
)

const (
	recordVersion = 1
	// recordLock follows a name to make a lock that spans more than the install.
	recordLock = "/record"
)

// record is a provider that a lasting plane installs at every start.
type record struct {
	Version  int      `json:"version"`
	Provider Provider `json:"provider"`
}

// The states of providers.
const (
	StateRunning    = "running"
	StateRestarting = "restarting"
	StateInstalling = "installing"
	StateFailed     = "failed"
	// StateStopped is that of every provider of a plane that is not running.
	StateStopped = "stopped"
)

// Status is how a provider is doing.
type Status struct {
	Name     string `json:"name"`
	Version  string `json:"version"`
	State    string `json:"state"`
	PID      int    `json:"pid,omitempty"`
	Restarts int    `json:"restarts"`
	Error    string `json:"error,omitempty"`
}

// server is a lasting plane and the record of its providers.
type server struct {
	plane *Plane
	core  Provider
	// failures holds, by name, the error of each provider that could not be installed again.
	failures sync.Map
}

// Serve runs a lasting plane until the context ends. Its providers are core,
// those that it had before, and more. It calls ready once they are in service.
func Serve(ctx context.Context, config Config, core Provider, more []Provider, ready func(kubeconfig string)) error {
	config.Lasting = true
	plane, err := Start(ctx, config)
	if err != nil {
		return err
	}
	defer plane.Stop()
	life, unbind := plane.Bind(ctx)
	defer unbind()

	s := &server{plane: plane, core: core}
	if err := s.restore(life, more); err != nil {
		return err
	}
	stopControl, err := s.listen(life)
	if err != nil {
		return err
	}
	defer stopControl()
	ready(plane.Kubeconfig())
	<-life.Done()
	return plane.Err()
}

func (s *server) restore(ctx context.Context, more []Provider) error {
	if err := s.plane.Client.Apply(ctx, marker()); err != nil {
		return err
	}
	if err := s.plane.Install(ctx, s.core); err != nil {
		return err
	}
	recorded, err := readRecords(s.plane.config.Dir)
	if err != nil {
		return err
	}
	for _, provider := range more {
		delete(recorded, provider.Name)
	}
	// One provider that no longer starts must not take the plane with it.
	var restoring parallel.Group
	for _, provider := range recorded {
		restoring.Go(func() error {
			s.reinstall(ctx, provider)
			return nil
		})
	}
	return errors.Join(parallel.Each(ctx, len(more), more, s.add), restoring.Wait())
}

func (s *server) reinstall(ctx context.Context, provider Provider) {
	if err := s.plane.Install(ctx, provider); err != nil {
		s.plane.config.Log.Warn(err.Error())
		s.failures.Store(provider.Name, err)
	}
}

// add records a provider before it installs it, so that a plane that is killed
// halfway finishes the work at its next start. A failed install is undone.
func (s *server) add(ctx context.Context, provider Provider) error {
	if err := checkChangeable(provider.Name); err != nil {
		return err
	}
	defer s.plane.lockProvider(provider.Name + recordLock)()
	path := recordPath(s.plane.config.Dir, provider.Name)
	var former record
	replacing, _ := workdir.ReadJSON(path, recordVersion, &former) // a damaged one is overwritten
	if err := workdir.WriteJSON(path, record{recordVersion, provider}); err != nil {
		return err
	}
	s.failures.Delete(provider.Name)
	err := s.plane.Install(ctx, provider)
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case replacing:
		s.reinstall(ctx, former.Provider)
		return errors.Join(fmt.Errorf("%w\nthe former %s was put back", err, provider.Name), workdir.WriteJSON(path, former))
	default:
		return errors.Join(err, s.plane.Remove(ctx, provider.Name), os.Remove(path))
	}
}

// remove reports whether there was such a provider.
func (s *server) remove(ctx context.Context, name string) (bool, error) {
	if err := checkChangeable(name); err != nil {
		return false, err
	}
	defer s.plane.lockProvider(name + recordLock)()
	if err := s.plane.Remove(ctx, name); err != nil {
		return false, err
	}
	err := os.Remove(recordPath(s.plane.config.Dir, name))
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (s *server) list() ([]Status, error) {
	statuses, err := readStatuses(s.plane.config.Dir, s.core.Version, StateInstalling)
	running := s.plane.running()
	for i := range statuses {
		status := &statuses[i]
		if failure, failed := s.failures.Load(status.Name); failed {
			status.State, status.Error = StateFailed, fmt.Sprint(failure)
		} else if c := running[status.Name]; c != nil {
			status.PID, status.Restarts = c.state()
			status.State = lo.Ternary(status.PID == 0, StateRestarting, StateRunning)
		}
	}
	return statuses, err
}

// readStatuses gives core and the recorded providers one state.
func readStatuses(dir, coreVersion, state string) ([]Status, error) {
	providers, err := readRecords(dir)
	if err != nil {
		return nil, err
	}
	providers[CoreName] = Provider{Version: coreVersion}
	return lo.Map(slices.Sorted(maps.Keys(providers)), func(name string, _ int) Status {
		return Status{Name: name, Version: providers[name].Version, State: state}
	}), nil
}

func checkChangeable(name string) error {
	if name == CoreName {
		return errors.New("the provider core is part of the plane, and is neither added nor removed")
	}
	return ValidateName(name)
}

func recordPath(dir, name string) string { return filepath.Join(dir, "providers", name+".json") }

func readRecords(dir string) (map[string]Provider, error) {
	entries, err := os.ReadDir(filepath.Join(dir, "providers"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	providers := map[string]Provider{}
	for _, entry := range entries {
		name, isRecord := strings.CutSuffix(entry.Name(), ".json")
		if !isRecord || ValidateName(name) != nil { // a write that was cut off
			continue
		}
		var r record
		if found, err := workdir.ReadJSON(recordPath(dir, name), recordVersion, &r); err != nil {
			return nil, fmt.Errorf("%w; delete it and add the provider again", err)
		} else if found {
			providers[name] = r.Provider
		}
	}
	return providers, nil
}

// marker is the object by which a lasting plane is told from a full cluster.
func marker() *kube.Object {
	return kube.Ref(kube.Core("ConfigMap"), metav1.NamespaceDefault, "provisioner-management-plane")
}

// DeleteNamespace deletes a namespace that the caller has emptied, in any
// management cluster. One of our planes has no controller to finish that.
func DeleteNamespace(ctx context.Context, client *kube.Client, name string) error {
	namespace := kube.Ref(kube.Core("Namespace"), "", name)
	if err := client.Delete(ctx, namespace); err != nil {
		return err
	}
	ours, err := client.Get(ctx, marker())
	if apierrors.IsForbidden(err) { // our planes forbid nothing
		return nil
	} else if err != nil || ours == nil {
		return err
	}
	if namespace, err = client.Get(ctx, namespace); err != nil || namespace == nil {
		return err
	}
	namespace.Object["spec"] = kube.Fields{}
	namespaces := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "namespaces"})
	_, err = namespaces.Update(ctx, namespace, metav1.UpdateOptions{}, "finalize")
	return err
}
