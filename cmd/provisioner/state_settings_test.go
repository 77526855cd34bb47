package main

import (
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
	settings := stateSettings{file("\ufeffbucket = \"team\"\r\n\r\n# note\r\nkey=old\r\nregion = \"a#b\" # note\ntoken=a#b"), "key=a,b=c"}
	got, err := settings.parse()
	if want := map[string]string{"bucket": "team", "key": "a,b=c", "region": "a#b", "token": "a#b"}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
	for _, bad := range []string{"canary", file("a=b\ncanary\n"), file(`a = "canary`), file(`a = "b" canary`)} {
		if _, err := (&stateSettings{bad}).parse(); err == nil || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s gave %v", bad, err)
		}
	}
}
