// This program builds a cluster, looks at it and destroys it.
// Its arguments are the asset directory and the backend.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"provisioner/client"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1], os.Args[2])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir, backend string) error {
	c := &client.Client{Events: func(e client.Event) {
		if e.Type == client.EventStage {
			fmt.Println(e.Name, e.State)
		}
	}}
	_, err := c.Apply(ctx, client.ApplyOptions{Dir: dir, Backend: client.BackendOptions{Name: backend}})
	if err != nil {
		return err
	}

	cluster := client.Target{Dir: dir}
	status, err := c.Status(ctx, client.StatusOptions{Target: cluster, Live: true})
	if err != nil {
		return err
	}
	fmt.Printf("%s is %s on %s\n", status.InfraID, status.Phase, status.Backend)
	for _, machine := range status.Machines {
		fmt.Println(machine.Name, machine.State)
	}

	destroyed, err := c.Destroy(ctx, client.DestroyOptions{Target: cluster})
	if err != nil {
		return err
	}
	fmt.Printf("removed %d resources, kept %d\n", len(destroyed.Resources), len(destroyed.Kept))
	return nil
}
