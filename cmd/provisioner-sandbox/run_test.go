//go:build e2e

package main

import (
	"os"
	"strings"
	"testing"
)

func TestRunPassesOnTheStatusAndCleansUp(t *testing.T) {
	for ending, want := range map[string]int{"exit 7": 7, "kill -KILL $$": 137} {
		t.Run(ending, func(t *testing.T) {
			temp := t.TempDir()
			t.Setenv("TMPDIR", temp)
			var stdout, stderr strings.Builder
			args := []string{"provisioner-sandbox", "run", "--", "sh", "-c", `cat metadata.json "$SANDBOX_DIR/master.ign" && ` + ending}
			code := run(t.Context(), args, &stdout, &stderr)
			if code != want || strings.Contains(stderr.String(), "provisioner-sandbox:") {
				t.Errorf("exit %d, want %d and no error of ours:\n%s", code, want, stderr.String())
			}
			if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
				t.Errorf("the temporary directory holds %v (%v)", left, err)
			}
		})
	}
}
