package main

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"provisioner/stages"
)

// The files are as 4f7b80d wrote them, in a folder for each phase.
func TestVersion1FilesAreReadWhole(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	decode := func(content []byte, err error) (fields map[string]any) {
		t.Helper()
		if !errors.Is(err, fs.ErrNotExist) {
			must(errors.Join(err, json.Unmarshal(content, &fields)))
		}
		return fields
	}
	for _, phase := range []string{"provisioning", "provisioned", "bootstrap-complete", "up", "destroying", "destroyed"} {
		dir := filepath.Join("..", "..", "testdata", "v1", phase)
		journal := decode(os.ReadFile(filepath.Join(dir, ".provisioner", "journal.json")))
		inventory := decode(os.ReadFile(filepath.Join(dir, ".provisioner", "inventory.json")))
		same := func(what string, stored, got any) {
			t.Helper()
			if diff := cmp.Diff(stored, got); diff != "" {
				t.Errorf("%s: %s differs from what was stored:\n%s", phase, what, diff)
			}
		}

		read, err := stages.ReadJournal(dir)
		must(err)
		same("the journal, written again,", journal, decode(json.Marshal(read)))
		state, err := stages.ReadInventory(dir)
		must(err)
		delete(inventory, "version")
		delete(inventory, "infraID")
		same("the inventory, written again,", inventory, decode(json.Marshal(state)))

		code, stdout, stderr := invoke(t, "status", "--output", "json", "--dir", dir)
		if code != exitOK || stderr != "" {
			t.Fatalf("%s: exit %d\n%s%s", phase, code, stdout, stderr)
		}
		status, _ := decode([]byte(stdout), nil)["result"].(map[string]any)
		same("the phase", phase, status["phase"])
		for _, field := range []string{"infraID", "backend", "account", "timeline"} {
			same(field, journal[field], status[field])
		}
		delete(inventory, "source")
		for field, stored := range inventory {
			same(field, stored, status[field])
		}
	}
}
