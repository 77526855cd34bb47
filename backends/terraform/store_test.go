package terraform

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"provisioner/backends"
	"provisioner/internal/model"
)

func TestAnotherClustersStateIsLeftAlone(t *testing.T) {
	r := newRig(t, "", Options{StateBackend: "s3"})
	r.answer("state.out", strings.ReplaceAll(recordedCluster, infraID, infraID+"-other"))
	wantError(t, r.Provision(t.Context()), "belongs to something else")
	wantError(t, r.DestroyBootstrap(t.Context()), "belongs to something else")
	noError(t, errors.Join(r.Suspend(t.Context()), r.Forget(t.Context())))
	if calls := r.read("calls"); strings.Contains(calls, "push") || strings.Contains(calls, "plan") || strings.Contains(calls, "apply") {
		t.Errorf("Terraform ran\n%s", calls)
	}
}

func TestStateSettingsAreRememberedAndKeptOutOfSight(t *testing.T) {
	r := newRig(t, "", Options{StateBackend: "s3", StateConfig: map[string]string{
		"key": `${a}"b\`, "secret_key": "canary-value", "endpoints.s3": "http://s3.example.test",
	}})
	noError(t, r.Preflight(t.Context()))
	later, err := New(r.job, AWS{}, Options{})
	noError(t, err)
	store, err := later.openStore()
	noError(t, err)
	want := "endpoints = {\ns3 = \"http://s3.example.test\"\n}\n" + `key = "$${a}\"b\\"` + "\nsecret_key = \"canary-value\"\nuse_lockfile = \"true\"\n"
	if got := string(store.files()[settingsFile]); got != want {
		t.Errorf("the settings are\n%s\nwant\n%s", got, want)
	}
	if strings.Contains(r.read("calls")+r.job.Secrets.String("canary-value"), "canary") {
		t.Error("the secret is an argument, or would be logged")
	}

	mistyped := newRig(t, "", Options{StateBackend: "s4"})
	mistyped.answer("init.once")
	if _, isConfig := errors.AsType[*backends.ConfigError](mistyped.Preflight(t.Context())); !isConfig {
		t.Error("a failed init is no configuration error")
	}
	if _, err := os.Stat(mistyped.storePath()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("settings that do not work were remembered (%v)", err)
	}
}

func TestPlaceNamesTheStateAndNoSecret(t *testing.T) {
	place := func(kind string, settings map[string]string) string {
		got, err := newRig(t, "", Options{StateBackend: kind, StateConfig: settings}).Place()
		noError(t, err)
		return got
	}
	for want, got := range map[string]string{
		"":                         place("", nil),
		"s3://b/k":                 place("s3", map[string]string{"bucket": "b", "key": "k", "secret_key": "canary", "endpoints.s3": "http://near"}),
		"azurerm://a/c/k":          place("azurerm", map[string]string{"storage_account_name": "a", "container_name": "c", "key": "k", "sas_token": "canary"}),
		"pg://s":                   place("pg", map[string]string{"conn_str": "postgres://me:canary@db", "schema_name": "s"}),
		"https://example.test/a/b": place("http", map[string]string{"address": "https://me:canary@example.test/a/b?token=canary"}),
	} {
		if got != want {
			t.Errorf("the place is %q, want %q", got, want)
		}
	}
	long := strings.Repeat("é", model.MaxPlace)
	one, two := place("gcs", map[string]string{"prefix": long + "1"}), place("gcs", map[string]string{"prefix": long + "2"})
	if one == two || len(one) > model.MaxPlace || !utf8.ValidString(one) {
		t.Errorf("two long places are %q and %q", one, two)
	}
}

func TestAnOutageOfTheStateIsNoConfigurationError(t *testing.T) {
	r := newRig(t, "", Options{StateBackend: "s3"})
	r.answer("init.once", "Error: StatusCode: 503")
	err := r.Preflight(t.Context())
	if _, isConfig := errors.AsType[*backends.ConfigError](err); isConfig || err == nil {
		t.Errorf("got %#v", err)
	}
}

func TestBadStateOptions(t *testing.T) {
	for want, options := range map[string]Options{
		"needs --state-backend": {StateConfig: map[string]string{"key": "canary"}},
		"not the type":          {StateBackend: `s3" {} "`},
		"elsewhere":             {StateBackend: "remote"},
		"absolute path":         {StateBackend: "local", StateConfig: map[string]string{"path": "canary"}},
		"not a name":            {StateBackend: "s3", StateConfig: map[string]string{"canary/+\n": ""}},
		"has both":              {StateBackend: "s3", StateConfig: map[string]string{"a": "canary", "a.b": "canary"}},
	} {
		err := options.checkState()
		if wantError(t, err, want); err != nil && strings.Contains(err.Error(), "canary") {
			t.Errorf("%v quotes a setting", err)
		}
	}
}

func TestOnlyOurOwnOrANamedLockIsBroken(t *testing.T) {
	host, _ := os.Hostname()
	died := time.Now().Add(-time.Hour).UTC()
	for name, c := range map[string]struct {
		host, named string
		created     time.Time
		broken      bool
	}{
		"ours":               {host, "", died.Add(-time.Minute), true},
		"made after we died": {host, "", died.Add(time.Minute), false},
		"made before we ran": {host, "", died.Add(-time.Hour), false},
		"another host's":     {"x" + host, "", died.Add(-time.Minute), false},
		"named":              {"x" + host, "lock-1", died, true},
		"another named":      {"x" + host, "lock-2", died, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "", Options{StateBackend: "s3", UnlockID: c.named})
			record, _ := json.Marshal(attempt{Version: attemptVersion, Host: host, Start: died.Add(-2 * time.Minute)})
			path := filepath.Join(r.job.DataDir, "lock.json")
			noError(t, errors.Join(os.WriteFile(path, record, 0o600), os.Chtimes(path, died, died)))
			r.answer("hold.once", fmt.Sprintf("Error: StatusCode: 412\nLock Info:\n  ID:   lock-1\n  Who:  me@%s\n  Created:  %s\n", c.host, c.created))
			err := r.Provision(t.Context())
			if c.broken {
				noError(t, err)
			} else {
				wantError(t, err, "--state-unlock=lock-1")
				if !errors.Is(err, backends.ErrLocked) {
					t.Errorf("%v is not ErrLocked", err)
				}
			}
			if strings.Contains(r.read("calls"), "force-unlock") != c.broken {
				t.Errorf("Terraform ran\n%s", r.read("calls"))
			}
		})
	}
}
