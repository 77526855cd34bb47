package oscloud

import (
	"context"
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/lab"
)

const (
	logInAction   = "POST auth/tokens"
	consoleAction = "POST servers/ID/action os-getConsoleOutput"
)

type serviceKey struct{}

// baseContext tells the dialect which service a listener stands for.
func baseContext(service lab.Service) func(net.Listener) context.Context {
	return func(net.Listener) context.Context {
		return context.WithValue(context.Background(), serviceKey{}, service.String())
	}
}

// dialect implements faults.Dialect.
type dialect struct{}

func (dialect) Describe(r *http.Request, call *faults.Call) {
	call.Service, _ = r.Context().Value(serviceKey{}).(string)
	segments := strings.Split(strings.Trim(r.URL.Path, "/"), "/")[1:] // less the version
	for i, segment := range segments {
		if uuid.Validate(segment) == nil {
			segments[i] = "ID"
		}
	}
	// Cinder's paths begin with the project.
	path := strings.TrimPrefix(strings.Join(segments, "/"), "ID/")
	call.Action = strings.TrimSpace(r.Method + " " + path)
	var body map[string]json.RawMessage
	if strings.HasSuffix(path, "/action") && json.Unmarshal([]byte(call.Body), &body) == nil {
		call.Action += " " + strings.Join(slices.Sorted(maps.Keys(body)), ",")
	}
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead || call.Action == logInAction || call.Action == consoleAction
	call.Claim = call.Action == "PUT security-groups/ID" && r.Header.Get("If-Match") != ""
	call.Mutating = !reads && !call.Claim
}

func (dialect) Refuse(w http.ResponseWriter, call faults.Call, status int, code string) {
	refuse(w, call.Service, status, code)
}

func (dialect) Throttle(w http.ResponseWriter, call faults.Call) {
	w.Header().Set("Retry-After", "1")
	refuse(w, call.Service, http.StatusTooManyRequests, "RateLimitExceeded")
}

func refuse(w http.ResponseWriter, service string, status int, code string) {
	type object = map[string]any
	message := code + ": the sandbox refused this call"
	var body object
	switch service {
	case lab.Neutron.String():
		body = object{"NeutronError": object{"type": code, "message": message, "detail": ""}}
	case lab.Keystone.String():
		body = object{"error": object{"code": status, "title": http.StatusText(status), "message": message}}
	case lab.Glance.String():
		http.Error(w, message, status)
		return
	default:
		body = object{novaFaultName(status): object{"code": status, "message": message}}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client may be gone
}

// novaFaultName is the key under which Nova and Cinder report an error.
func novaFaultName(status int) string {
	switch status {
	case http.StatusBadRequest:
		return "badRequest"
	case http.StatusForbidden:
		return "forbidden"
	case http.StatusNotFound:
		return "itemNotFound"
	case http.StatusRequestEntityTooLarge, http.StatusTooManyRequests:
		return "overLimit"
	case http.StatusServiceUnavailable:
		return "serviceUnavailable"
	}
	return "computeFault"
}
