package main

import (
	"context"

	"github.com/urfave/cli/v2"

	"provisioner/internal/cloud"
)

func diagnoseCommands() []command { return nil }

func watchFlags() []cli.Flag { return nil }

// watchBootstrap runs beside the wait until ctx ends. An error ends the wait.
func watchBootstrap(context.Context, *session, cloud.Job) error { return nil }

// diagnoseBootstrap gathers and analyses after a failed wait, and logs what it found.
func diagnoseBootstrap(context.Context, *session, cloud.Job) error { return nil }
