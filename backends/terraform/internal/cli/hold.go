package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"provisioner/internal/process"
)

const (
	// A plan of this reads its input to the end, and then fails as invalid.
	waitingModule = `output "wait" { value = tonumber("end ${sha1(file("/dev/stdin"))}") }` + "\n"
	// No pipe holds so much, so a write of this size ends only once it is being read.
	beyondAnyPipe = 2 << 20
	releaseGrace  = 30 * time.Second
)

// Holder is a process that holds the state's lock.
type Holder struct {
	process *process.Process
	input   *os.File
	// output may be read once the process has ended.
	output strings.Builder
	// unwatch keeps the lock's release from passing for its loss.
	unwatch func() bool
}

// Hold takes the state's lock until Release, and calls lost if the holder dies
// before that. The directory must have no configuration but the backend's.
//
// No command only locks; Terraform's console does not, whatever its manual says.
// A plan locks before it evaluates anything, and never writes the state.
func (c *CLI) Hold(ctx context.Context, lost func(error)) (*Holder, error) {
	const command = "locking the state"
	if err := os.WriteFile(filepath.Join(c.tf.WorkingDir(), "wait.tf"), []byte(waitingModule), 0o600); err != nil {
		return nil, err
	}
	reader, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	h := &Holder{input: input}
	h.process, err = process.Start(process.Spec{
		Path: c.tf.ExecPath(), Args: []string{"plan", "-no-color", "-input=false", "-refresh=false"},
		Dir: c.tf.WorkingDir(), Env: c.env, Input: reader, Output: &h.output,
	})
	if err := errors.Join(err, reader.Close()); err != nil {
		return nil, errors.Join(err, input.Close())
	}

	// The plan is silent when it has the lock, but only then does it read.
	defer context.AfterFunc(ctx, func() { _ = input.SetWriteDeadline(time.Now()) })()
	if _, err := input.Write(bytes.Repeat([]byte("\n"), beyondAnyPipe)); err != nil {
		h.end(shortGrace)
		return nil, explain(ctx, command, fmt.Errorf("it ended early\n%s", &h.output))
	}
	h.unwatch = h.process.OnExit(func() {
		lost(fmt.Errorf("the Terraform state's lock is no longer held, so run the same command again: %w", h.process.Err()))
	})
	return h, nil
}

// Alive reports whether the process still runs.
func (h *Holder) Alive() bool { return h.process.Err() == nil }

// Release ends the process, and reports whether that freed the lock.
func (h *Holder) Release() bool {
	h.unwatch()
	alive := h.Alive()
	return h.end(releaseGrace) && alive && !strings.Contains(h.output.String(), "Error releasing the state lock")
}

// end reports whether the process ended without being killed.
func (h *Holder) end(grace time.Duration) bool {
	_ = h.input.Close() // nothing in it counts
	select {
	case <-h.process.Done():
		return true
	case <-time.After(grace):
		h.process.Kill()
		return false
	}
}
