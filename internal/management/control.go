package management

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"provisioner/internal/model"
	"provisioner/internal/poll"
	"provisioner/internal/workdir"
)

const (
	controlVersion = 1
	largestRequest = 4 * largestComponents
)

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

// ErrNotServing means that no plane is running in the directory.
var ErrNotServing = errors.New("no management plane is running there")

// Add installs a provider, and returns once objects of its kinds can be made.
func (r Remote) Add(ctx context.Context, provider Provider) error {
	body, err := json.Marshal(provider)
	if err == nil {
		_, err = r.call(ctx, http.MethodPost, "", body)
	}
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
