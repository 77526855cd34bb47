package main

import (
	"context"
	"errors"

	"provisioner/backends"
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
	switch {
	case err == nil:
		return exitOK
	case errors.Is(context.Cause(ctx), errInterrupted):
		return exitInterrupted
	}
	// The first failure decides; what followed from it does not.
	failure, inStage := errors.AsType[*stages.Error](err)
	if inStage {
		err = failure
	}
	if _, ok := errors.AsType[*backends.ConfigError](err); ok {
		return exitConfig
	}
	if inStage {
		switch failure.Stage {
		case stages.StagePreflight:
			return exitConfig
		case stages.StageProvision:
			return exitInfrastructure
		case stages.StageWait:
			return exitBootstrap
		}
	}
	return exitOther
}

// configError makes err exit with the code for bad configuration.
func configError(err error) error {
	if err == nil {
		return nil
	}
	return &backends.ConfigError{Err: err}
}
