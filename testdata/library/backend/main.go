// This program runs a backend and a cloud of its own, which live in memory.
// Its argument is a directory for the runner's records.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"provisioner/backends"
	"provisioner/stages"
)

type cloud struct {
	machines []backends.Machine
	marks    []stages.Mark
}

func (c *cloud) Account(context.Context) (string, error)      { return "memory", nil }
func (c *cloud) Marks(context.Context) ([]stages.Mark, error) { return c.marks, nil }

func (c *cloud) Mark(_ context.Context, mark stages.Mark) error {
	c.marks = append(c.marks, mark)
	return nil
}

func (c *cloud) Inventory(context.Context) (*backends.State, error) {
	state := &backends.State{Source: "memory", Machines: slices.Clone(c.machines)}
	for _, m := range c.machines {
		state.Resources = append(state.Resources,
			backends.Resource{Kind: "machine", ID: m.Name, Bootstrap: m.Role == backends.RoleBootstrap})
	}
	return state, nil
}

func (c *cloud) RemoveBootstrap(context.Context) error {
	c.machines = slices.DeleteFunc(c.machines, func(m backends.Machine) bool { return m.Role == backends.RoleBootstrap })
	return nil
}

func (c *cloud) Destroy(context.Context) error {
	*c = cloud{}
	return nil
}

type backend struct{ cloud *cloud }

func (b backend) Provision(context.Context) error {
	b.cloud.machines = []backends.Machine{
		{Name: "bootstrap", Role: backends.RoleBootstrap},
		{Name: "master-0", Role: backends.RoleControlPlane},
	}
	return nil
}

func (b backend) CollectState(ctx context.Context) (*backends.State, error) {
	return b.cloud.Inventory(ctx)
}

func (b backend) DestroyBootstrap(ctx context.Context) error { return b.cloud.RemoveBootstrap(ctx) }
func (b backend) Close() error                               { return nil }

// bootstrap completes as soon as it is waited for.
type bootstrap struct{}

func (bootstrap) Wait(context.Context) error             { return nil }
func (bootstrap) Complete(context.Context) (bool, error) { return false, nil }
func (bootstrap) Diagnose(context.Context) error         { return nil }

func main() {
	ctx, c := context.Background(), &cloud{}
	runner := &stages.Runner{
		Dir: os.Args[1], InfraID: "demo-x7k2p", Cloud: c, Bootstrap: bootstrap{},
		DefaultBackend: "mine",
		OpenBackend:    func(name, dataDir string) (backends.Backend, error) { return backend{c}, nil },
	}
	applied, err := runner.Apply(ctx, stages.ApplyOptions{})
	if err != nil {
		log.Fatal(err)
	}
	for _, machine := range applied.State.Machines {
		fmt.Println("built", machine.Name, "with", applied.Journal.Backend)
	}
	destroyed, err := runner.Destroy(ctx, stages.DestroyOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("removed", len(destroyed.Removed), "and left", len(c.machines))
}
