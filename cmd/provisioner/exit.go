package main

import (
	"cmp"
	"context"
	"errors"

	"provisioner/client"
	"provisioner/stages"
)

// The exit codes are openshift-install's.
const (
	exitOK             = 0
	exitOther          = 1
	exitConfig         = 3
	exitInfrastructure = 4
	exitBootstrap      = 5
	exitInterrupted    = 8
)

func exitCode(ctx context.Context, err error) int {
	_, isConfig := errors.AsType[*client.ConfigError](err)
	switch stage := clientError(err).Stage; {
	case err == nil:
		return exitOK
	case errors.Is(context.Cause(ctx), errInterrupted):
		return exitInterrupted
	case errors.Is(err, stages.ErrLockLost): // which says nothing of the stage that it ended
		return exitOther
	case isConfig:
		return exitConfig
	case stage == stages.StageProvision:
		return exitInfrastructure
	case stage == stages.StageWait:
		return exitBootstrap
	}
	return exitOther
}

// clientError is empty for an error of our own, or none.
func clientError(err error) *client.Error {
	failure, _ := errors.AsType[*client.Error](err)
	return cmp.Or(failure, &client.Error{})
}
