//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vincent-petithory/dataurl"

	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/lab/labtest"
	"provisioner/internal/sandbox/oscloud"
	"provisioner/internal/sandbox/sample"
)

// proxiedSite is a cluster whose bootstrap machine exists and has not booted.
type proxiedSite struct {
	*site
	userData []byte
	// output is that of apply, which has been searched for every password and token.
	output string
}

func applyBehindProxy(t *testing.T, cloud *oscloud.Cloud, backend string, options sample.Options) proxiedSite {
	options.ControlPlanes, options.Workers = 1, new(0)
	options.InstallConfig = "platform: {openstack: {externalNetwork: null}}"
	s := newWorld(t, cloud, "").newSite(sandbox.ClusterOptions{Options: options, Held: true})

	// Glance's name does not resolve for apply, so it too has to use a proxy: its own.
	own := startWebProxy(t)
	s.Canaries = append(s.Canaries, own.password)
	o := s.with("HTTPS_PROXY="+own.plainURL(), "NO_PROXY=", "no_proxy=").run(0, "apply", "--backend="+backend, "--no-wait", "--log-level=debug")
	userData, err := cloud.UserData(t.Context(), sandbox.BootstrapName(s.Cluster.Cluster))
	noError(t, err)
	return proxiedSite{s, userData, o.output()}
}

func (s proxiedSite) downloads() int {
	count := 0
	for _, call := range s.Cloud.Faults().Calls() {
		if call.Action == "GET images/ID/file" {
			count++
		}
	}
	return count
}

// wantFetch fails the test unless Ignition ends up with all of bootstrap.ign.
func (s proxiedSite) wantFetch() {
	t, before := s.t, s.downloads()
	t.Helper()
	fetch := startIgnition(t, s.userData)
	select {
	case <-fetch.Done():
	case <-time.After(2 * time.Minute):
	}
	merged, err := os.ReadFile(fetch.merged)
	if err != nil || s.downloads() == before {
		t.Fatalf("Ignition fetched nothing from Glance (%v):\n%s", err, fetch.log)
	}
	var config struct {
		Storage struct {
			Files []struct {
				Path     string
				Contents struct{ Source string }
			}
		}
	}
	noError(t, json.Unmarshal(merged, &config))
	got := map[string]string{}
	for _, file := range config.Storage.Files {
		if content, err := dataurl.DecodeString(file.Contents.Source); err == nil {
			got[file.Path] = string(content.Data)
		}
	}
	for path, content := range s.BootstrapFiles {
		if got[path] != string(content) {
			t.Errorf("the fetched config lacks %s", path)
		}
	}
	wantText(t, got["/etc/hostname"], s.InfraID+"-bootstrap")
}

// wantNoFetch waits for Ignition's second complaint: it never gives up.
func (s proxiedSite) wantNoFetch(userData []byte, complaint string) {
	t, before := s.t, s.downloads()
	t.Helper()
	fetch := startIgnition(t, userData)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	noError(t, fetch.WaitReady(ctx, func(context.Context) error {
		if strings.Count(fetch.log.String(), complaint) < 2 {
			return errors.New("Ignition has not twice said: " + complaint)
		}
		return nil
	}))
	fetch.Kill()
	if s.downloads() != before {
		t.Error("Ignition reached Glance")
	}
}

func TestIgnitionFetchesThroughProxies(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T) (*oscloud.Cloud, *webProxy) {
		t.Parallel()
		cloud := labtest.NewCloud(t, oscloud.Options{GlanceHost: glanceHost})
		return cloud, startWebProxy(t)
	}

	t.Run("httpProxy alone", func(t *testing.T) {
		cloud, proxy := start(t)
		s := applyBehindProxy(t, cloud, "terraform", sample.Options{Proxy: &sample.Proxy{HTTP: proxy.plainURL()}})
		wantText(t, s.output, "uses httpProxy")
		if !slices.Contains(s.Canaries, proxy.password) {
			t.Error("the proxy's password was not searched for")
		}
		s.wantNoFetch([]byte(strings.ReplaceAll(string(s.userData), proxy.password, "wrong")), "Unauthorized")
		s.wantFetch()
		if !proxy.sawConnect() {
			t.Errorf("the proxy's log shows no CONNECT:\n%s", proxy.log)
		}
		s.wantNoFetch(s.userData, "proxyconnect tcp")
	})

	t.Run("TLS proxy under a second CA", func(t *testing.T) {
		cloud, proxy := start(t)
		address, ca := proxy.overTLS(t)
		applyBehindProxy(t, cloud, "capi", sample.Options{Proxy: &sample.Proxy{HTTPS: address}, TrustBundle: ca}).wantFetch()
		if !proxy.sawConnect() {
			t.Errorf("the proxy's log shows no CONNECT:\n%s", proxy.log)
		}
	})

	t.Run("noProxy", func(t *testing.T) {
		cloud, proxy := start(t)
		both := &sample.Proxy{HTTP: proxy.plainURL(), HTTPS: proxy.plainURL(), NoProxy: "192.0.2.0/24,.cloud.test"}
		applyBehindProxy(t, cloud, "terraform", sample.Options{Proxy: both}).wantFetch()
		if proxy.sawConnect() {
			t.Errorf("Ignition used the proxy:\n%s", proxy.log)
		}
	})
}
