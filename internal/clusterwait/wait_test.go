package clusterwait

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const (
	complete    = `{"apiVersion":"v1","kind":"ConfigMap","data":{"status":"complete"}}`
	progressing = `{"apiVersion":"v1","kind":"ConfigMap","data":{"status":"progressing"}}`
)

func etcd(condition, status string) string {
	return fmt.Sprintf(`{"apiVersion":"operator.openshift.io/v1","kind":"Etcd","status":{"conditions":[{"type":%q,"status":%q}]}}`,
		condition, status)
}

// api answers as a cluster would. A resource with no entry is not registered.
type api struct {
	listed, watched map[string]string
	release         string
	// dropEvery makes every so many requests lose their connection.
	dropEvery int32
	requests  atomic.Int32
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if n := a.requests.Add(1); a.dropEvery > 0 && n < 12 && n%a.dropEvery == 1 {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/json")
	resource := path.Base(r.URL.Path)
	object, registered := a.listed[resource]
	switch {
	case r.URL.Path == "/version":
		fmt.Fprint(w, "{}")
	case resource == "version" && a.release != "":
		fmt.Fprintf(w, `{"apiVersion":"config.openshift.io/v1","kind":"ClusterVersion","status":{"desired":{"version":%q}}}`, a.release)
	case !registered:
		w.WriteHeader(http.StatusNotFound)
	case r.URL.Query().Get("watch") == "true":
		if change := a.watched[resource]; change != "" {
			fmt.Fprintf(w, `{"type":"MODIFIED","object":%s}`+"\n", change)
		}
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	default:
		fmt.Fprintf(w, `{"apiVersion":"v1","kind":"List","metadata":{"resourceVersion":"7"},"items":[%s]}`, object)
	}
}

func connect(t *testing.T, a *api, mayBeOld bool) *Cluster {
	t.Helper()
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	c, err := New(fmt.Appendf(nil, `{"clusters":[{"name":"c","cluster":{"server":%q}}],`+
		`"contexts":[{"name":"c","context":{"cluster":"c"}}],"current-context":"c"}`, server.URL), mayBeOld)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestTheEtcdMemberHoldsUpOnlyReleasesThatReportIt(t *testing.T) {
	silent := etcd("EtcdRunningInCluster", "True")
	for name, tc := range map[string]struct {
		etcd, release  string
		mayBeOld, want bool
	}{
		"removed":                      {etcd: etcd("EtcdBootstrapMemberRemoved", "True"), release: "4.18.3", want: true},
		"not reported yet":             {etcd: silent, release: "4.18.3"},
		"not reported yet, old names":  {etcd: silent, release: "4.14.0", mayBeOld: true},
		"too old":                      {etcd: silent, release: "4.12.0-0.okd-2023-03-18-084815", mayBeOld: true, want: true},
		"old, but says it is a member": {etcd: etcd("EtcdBootstrapMemberRemoved", "False"), release: "4.12.1", mayBeOld: true},
		"untold release, new names":    {etcd: silent},
		"development build":            {etcd: silent, release: "0.0.1-2026-01-01-000000"},
		"no etcd operator":             {mayBeOld: true, want: true},
	} {
		a := &api{listed: map[string]string{"configmaps": complete}, release: tc.release}
		if tc.etcd != "" {
			a.listed["etcds"] = tc.etcd
		}
		if got, err := connect(t, a, tc.mayBeOld).Complete(t.Context()); got != tc.want {
			t.Errorf("%s: complete is %v (%v)", name, got, err)
		}
	}
}

func TestWaitFollowsChangesThroughDroppedConnections(t *testing.T) {
	a := &api{
		listed:    map[string]string{"configmaps": "", "etcds": ""},
		watched:   map[string]string{"configmaps": complete, "etcds": etcd("EtcdBootstrapMemberRemoved", "True")},
		dropEvery: 2,
	}
	limit := time.Minute
	if err := connect(t, a, false).Wait(t.Context(), Timeouts{limit, limit, limit}, slog.New(slog.DiscardHandler)); err != nil {
		t.Fatal(err)
	}
}

func TestATimeoutNamesItsFlagAndWhatWasSeen(t *testing.T) {
	const short, long = time.Second, time.Minute
	for want, tc := range map[string]struct {
		configMap string
		timeouts  Timeouts
	}{
		`(--bootstrap-timeout): the bootstrap machine reports "progressing"`: {progressing, Timeouts{long, short, long}},
		`(--etcd-timeout): it is still an etcd member`:                       {complete, Timeouts{long, long, short}},
	} {
		c := connect(t, &api{listed: map[string]string{"configmaps": tc.configMap, "etcds": ""}}, false)
		if err := c.Wait(t.Context(), tc.timeouts, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
