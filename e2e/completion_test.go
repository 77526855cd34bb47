//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTabCompletesInRealShells(t *testing.T) {
	t.Parallel()
	for shell, start := range map[string]string{"bash": "bash --norc --noprofile", "zsh": "zsh -f"} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			home := t.TempDir()
			noError(t, os.Mkdir(filepath.Join(home, "mycluster"), 0o700))
			term := onTerminal(t, home, append(os.Environ(), "HOME="+home), "PS1=ready: "+start)
			term.await("ready:")
			term.press("source <(provisioner completion " + shell + ") && echo load''ed || exit\n")
			term.await("loaded")

			lines := [][2]string{
				{"provisioner destr\tboot\t--for\t", "provisioner destroy bootstrap --force"},
				{"provisioner --log-level warn provid\tli\t", "provisioner --log-level warn providers list"},
				{"provisioner apply --no-wait --pres\t", "provisioner apply --no-wait --preserve-bootstrap"},
				{"provisioner status --dir=myc\t", "provisioner status --dir=mycluster"},
				{"provisioner status --dir myc\t", "provisioner status --dir mycluster"},
			}
			for _, line := range lines {
				// Ctrl-A goes to the start, so that the line is written down and not run.
				term.press(line[0] + "\x01echo >>typed \n")
			}
			term.press("exit\n")
			screen := term.ends(0)

			typed, err := os.ReadFile(filepath.Join(home, "typed"))
			noError(t, err)
			got := strings.Split(strings.TrimSpace(string(typed)), "\n")
			for i, line := range lines {
				if i >= len(got) || strings.TrimSuffix(got[i], "/") != line[1] {
					t.Fatalf("%q should become %q; the lines were %q\n%s", line[0], line[1], got, screen)
				}
			}
		})
	}
}
