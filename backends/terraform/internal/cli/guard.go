package cli

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"provisioner/internal/process"
)

// providerGuard ends Terraform's providers if we are killed. On Linux,
// terraform-exec has the kernel kill Terraform, but its children would stay.
type providerGuard struct {
	dir       string
	log       *slog.Logger
	disengage func()
}

// engage finds the running Terraform, whose process ID terraform-exec keeps to
// itself. It leads a process group. Without /proc there is no such group.
func (g *providerGuard) engage() {
	dir, err := os.Stat(g.dir)
	if err != nil {
		return
	}
	links, _ := filepath.Glob("/proc/[0-9]*/cwd") // the pattern is valid
	for _, link := range links {
		if other, err := os.Stat(link); err != nil || !os.SameFile(dir, other) {
			continue
		}
		entry := filepath.Dir(link)
		status, _ := os.ReadFile(filepath.Join(entry, "status")) // it may have ended
		pid, _ := strconv.Atoi(filepath.Base(entry))
		if !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) {
			continue
		}
		if g.disengage, err = process.GuardGroup(pid); err != nil {
			g.log.Warn("Terraform's providers will not end if provisioner is killed: " + err.Error())
		}
		return
	}
}

func (g *providerGuard) release() {
	if g.disengage != nil {
		g.disengage()
	}
}
