package management

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"provisioner/internal/kube"
	"provisioner/internal/model"
	"provisioner/internal/parallel"
	"provisioner/internal/poll"
	"provisioner/internal/workdir"
)

const (
	recordVersion  = 1
	controlVersion = 1
	largestRequest = 4 * largestComponents
	// recordLock follows a name to make a lock that spans more than the install.
	recordLock = "/record"
)

// record is a provider that a lasting plane installs at every start.
type record struct {
	Version  int      `json:"version"`
	Provider Provider `json:"provider"`
}

const (
	StateRunning    = "running"
	StateRestarting = "restarting"
	StateInstalling = "installing"
	StateFailed     = "failed"
	// StateStopped is that of every provider of a plane that is not running.
	StateStopped = "stopped"
)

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
			status.State = StateRestarting
			if child := c.child.Load(); child.Err() == nil {
				status.State, status.PID = StateRunning, child.PID()
			}
			status.Restarts = int(c.restarts.Load())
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

// contact is how to reach a serving plane. It is not the Kubernetes API, since
// adding a provider runs a program, which a kubeconfig should not allow. It is
// not a Unix socket, whose path could be too long.
type contact struct {
	Version int    `json:"version"`
	Address string `json:"address"`
	Token   string `json:"token"`
}

type reply struct {
	Providers []Status `json:"providers,omitempty"`
	Removed   bool     `json:"removed,omitempty"`
	Error     string   `json:"error,omitempty"`
}

func contactPath(dir string) string { return filepath.Join(dir, "control.json") }

// listen takes requests. Their work runs under life, not under the request, so
// that a client which is killed leaves nothing half done.
func (s *server) listen(life context.Context) (stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(life, "tcp", loopback(0))
	if err != nil {
		return nil, err
	}
	c := contact{controlVersion, listener.Addr().String(), rand.Text()}
	mux := http.NewServeMux()
	handle := func(pattern string, work func(*http.Request, *reply) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, request *http.Request) {
			var r reply
			if subtle.ConstantTimeCompare([]byte(request.Header.Get("Authorization")), []byte("Bearer "+c.Token)) != 1 {
				w.WriteHeader(http.StatusUnauthorized)
				r.Error = "the management plane refused the token"
			} else if err := work(request, &r); err != nil {
				r.Error = s.plane.config.Secrets.String(err.Error())
			}
			_ = json.NewEncoder(w).Encode(r) // the client may be gone
		})
	}
	handle("GET /providers", func(_ *http.Request, r *reply) (err error) {
		r.Providers, err = s.list()
		return err
	})
	handle("POST /providers", func(request *http.Request, _ *reply) error {
		var provider Provider
		if err := json.NewDecoder(request.Body).Decode(&provider); err != nil {
			return err
		}
		return s.add(life, provider)
	})
	handle("DELETE /providers/{name}", func(request *http.Request, r *reply) (err error) {
		r.Removed, err = s.remove(life, request.PathValue("name"))
		return err
	})
	control := &http.Server{Handler: http.MaxBytesHandler(mux, largestRequest), ReadHeaderTimeout: probeTimeout}
	go func() { _ = control.Serve(listener) }() // ends when it is closed
	stop = func() {
		_ = os.Remove(contactPath(s.plane.config.Dir))
		_ = control.Close()
	}
	if err := workdir.WriteJSON(contactPath(s.plane.config.Dir), c); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// Remote is the lasting plane in a directory, as another process sees it.
type Remote struct{ Dir string }

var ErrNotServing = errors.New("no management plane is running there")

// Add installs a provider, and returns once objects of its kinds can be made.
func (r Remote) Add(ctx context.Context, provider Provider) error {
	_, err := r.call(ctx, http.MethodPost, "", lo.Must(json.Marshal(provider)))
	return err
}

// Remove takes a provider out of service, and reports whether there was one.
func (r Remote) Remove(ctx context.Context, name string) (bool, error) {
	if err := ValidateName(name); err != nil {
		return false, &model.ConfigError{Err: err}
	}
	answer, err := r.call(ctx, http.MethodDelete, "/"+name, nil)
	return answer.Removed, err
}

// List returns the providers, also of a plane that is stopped.
func (r Remote) List(ctx context.Context) ([]Status, error) {
	answer, err := r.call(ctx, http.MethodGet, "", nil)
	if !errors.Is(err, ErrNotServing) || !HasData(r.Dir) {
		return answer.Providers, err
	}
	return readStatuses(r.Dir, Core().module.Version(), StateStopped)
}

// Serving reports whether a plane holds the directory.
func (r Remote) Serving() bool { return workdir.Locked(lockPath(r.Dir)) }

// contact waits for a plane that is starting. The file alone proves nothing: a
// killed plane leaves it behind, and its port may be a stranger's by now.
func (r Remote) contact(ctx context.Context) (c contact, err error) {
	for r.Serving() {
		if found, err := workdir.ReadJSON(contactPath(r.Dir), controlVersion, &c); found || err != nil {
			return c, err
		}
		if err := poll.Sleep(ctx, 100*time.Millisecond); err != nil {
			return c, fmt.Errorf("wait for the management plane to start: %w", err)
		}
	}
	return c, ErrNotServing
}

func (r Remote) call(ctx context.Context, method, path string, body []byte) (answer reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout+2*installTimeout)
	defer cancel()
	c, err := r.contact(ctx)
	if err != nil {
		return answer, err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.Address+"/providers"+path, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	response, err := http.DefaultClient.Do(request)
	if err == nil {
		defer response.Body.Close()
		err = json.NewDecoder(response.Body).Decode(&answer)
	}
	if err != nil {
		return answer, fmt.Errorf("the management plane gave no answer: %w; it is safe to run this again", err)
	}
	if answer.Error != "" {
		return answer, errors.New(answer.Error)
	}
	return answer, nil
}
