package main

import (
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestStateSettings(t *testing.T) {
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "state.conf")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return "@" + path
	}
	var got map[string]string
	apply := applyCommand()
	apply.run = func(context.Context, *session) error {
		got = apply.backend.Terraform.StateConfig
		return nil
	}
	args := []string{"provisioner", "apply", "--state-config", file("\ufeffbucket = \"team\"\r\n\r\n# note\r\nkey=old\r\nregion = \"a#b\" # note\ntoken=a#b"),
		"--state-config", "key=a,b=c "}
	code := run(t.Context(), []command{apply}, args, streams{nil, io.Discard, io.Discard})
	if want := map[string]string{"bucket": "team", "key": "a,b=c ", "region": "a#b", "token": "a#b"}; code != exitOK || !maps.Equal(got, want) {
		t.Errorf("got %v and exit %d, want %v", got, code, want)
	}
	for _, bad := range []string{"canary", file("a=b\ncanary\n"), file(`a = "canary`), file(`a = "b" canary`)} {
		if _, err := parseStateSettings([]string{bad}); err == nil || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s gave %v", bad, err)
		}
	}
}
