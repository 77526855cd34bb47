//go:build !linux

package process

import (
	"errors"
	"os/exec"
)

func startOnLoopback(cmd *exec.Cmd, _ <-chan struct{}, exposed func(error)) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	exposed(errors.New("only Linux lets us choose another program's address"))
	return nil
}
