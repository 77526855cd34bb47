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

	"provisioner/internal/parallel"
	"provisioner/internal/workdir"
)

const (
	recordVersion = 1
	// recordTurn follows a name to make a turn that spans more than the install.
	recordTurn = "/record"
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

	mu       sync.Mutex
	failures map[string]string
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

	s := &server{plane: plane, core: core, failures: map[string]string{}}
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
		s.setFailure(provider.Name, err.Error())
	}
}

// add records a provider before it installs it, so that a plane that is killed
// halfway finishes the work at its next start. A failed install is undone.
func (s *server) add(ctx context.Context, provider Provider) error {
	if err := checkChangeable(provider.Name); err != nil {
		return err
	}
	defer s.plane.takeTurn(provider.Name + recordTurn)()
	path := recordPath(s.plane.config.Dir, provider.Name)
	var former record
	replacing, _ := workdir.ReadJSON(path, recordVersion, &former) // a damaged one is overwritten
	if err := workdir.WriteJSON(path, record{recordVersion, provider}); err != nil {
		return err
	}
	s.setFailure(provider.Name, "")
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
	defer s.plane.takeTurn(name + recordTurn)()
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
	recorded, err := readRecords(s.plane.config.Dir)
	if err != nil {
		return nil, err
	}
	recorded[CoreName] = s.core
	statuses, running := statusesOf(recorded, StateInstalling), s.plane.running()
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range statuses {
		status := &statuses[i]
		if status.Error = s.failures[status.Name]; status.Error != "" {
			status.State = StateFailed
		} else if c := running[status.Name]; c != nil {
			status.State = StateRunning
			if status.PID, status.Restarts = c.state(); status.PID == 0 {
				status.State = StateRestarting
			}
		}
	}
	return statuses, nil
}

func (s *server) setFailure(name, failure string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[name] = failure
}

func checkChangeable(name string) error {
	if name == CoreName {
		return errors.New("the provider core is part of the plane, and is neither added nor removed")
	}
	return ValidateName(name)
}

func statusesOf(providers map[string]Provider, state string) []Status {
	statuses := []Status{}
	for _, name := range slices.Sorted(maps.Keys(providers)) {
		statuses = append(statuses, Status{Name: name, Version: providers[name].Version, State: state})
	}
	return statuses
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
