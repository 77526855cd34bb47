//go:build !linux

package process

import (
	"context"
	"errors"
	"os/exec"
)

func startOnLoopback(_ context.Context, cmd *exec.Cmd, exposed func(error)) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	exposed(errors.New("only Linux lets us choose another program's address"))
	return nil
}
