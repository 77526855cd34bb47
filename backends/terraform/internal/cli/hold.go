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
	releaseGrace  = time.Minute
)

// WithLock holds the state's lock while work runs, and stops work if the holder
// dies. The directory must have no configuration but the backend's.
//
// No command only locks; Terraform's console does not, whatever its manual says.
// A plan locks before it evaluates anything, and never writes the state.
func (c *CLI) WithLock(ctx context.Context, work func(context.Context) error) error {
	const command = "terraform plan"
	if err := os.WriteFile(filepath.Join(c.tf.WorkingDir(), "wait.tf"), []byte(waitingModule), 0o600); err != nil {
		return err
	}
	reader, input, err := os.Pipe()
	if err != nil {
		return err
	}
	var output strings.Builder // read only once the holder has ended
	holder, err := process.Start(process.Spec{
		Path: c.tf.ExecPath(), Args: []string{"plan", "-no-color", "-input=false", "-refresh=false"},
		Dir: c.tf.WorkingDir(), Env: c.env, Input: reader, Output: &output,
	})
	if err := errors.Join(err, reader.Close()); err != nil {
		return errors.Join(err, input.Close())
	}
	defer func() {
		_ = input.Close()
		select {
		case <-holder.Done():
		case <-time.After(releaseGrace):
			holder.Kill()
		}
	}()

	// The plan is silent when it has the lock, but only then does it read.
	defer context.AfterFunc(ctx, func() { _ = input.SetWriteDeadline(time.Now()) })()
	if _, err := input.Write(bytes.Repeat([]byte("\n"), beyondAnyPipe)); err != nil {
		if ctx.Err() != nil {
			return explain(ctx, command, err)
		}
		<-holder.Done()
		return explain(ctx, command, fmt.Errorf("it ended early\n%s", &output))
	}

	held, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	go func() {
		<-holder.Done()
		lose(fmt.Errorf("the state's lock is no longer held: %w", holder.Err()))
	}()
	return work(held)
}
