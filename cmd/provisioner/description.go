package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"

	"provisioner/client"
)

func writeDescription(w io.Writer, d *client.Description) {
	writeCluster(w, d)
	fmt.Fprintln(w)
	rows := [][]string{{"KIND", "NAME", "DETAIL"}}
	for _, resource := range d.Resources("") {
		detail := resource.Detail
		if resource.Existing {
			detail = joinDetail("existing", detail)
		}
		rows = append(rows, []string{resource.Kind, cmp.Or(resource.Name, "-"), detail})
	}
	writeTable(w, rows)
	writeWorkers(w, d)
	if d.AWS != nil && len(d.AWS.Subnets) == 0 {
		fmt.Fprintln(w, "\nA pool names no zones, so each zone of the region gets two subnets, a NAT\ngateway and an elastic IP. To use fewer, set zones for every pool.")
	}
}

func writeCluster(w io.Writer, d *client.Description) {
	place := "OpenStack cloud " + d.Cloud
	if d.AWS != nil {
		place = "AWS " + d.Region + ", names " + string(d.Generation)
		if !d.External {
			place += ", internal"
		}
	}
	rows := [][]string{{"Cluster", d.InfraID}, {"Domain", d.Domain}, {"Place", place}}
	if d.Proxy != nil {
		rows = append(rows, []string{"Proxy", "used by the bootstrap machine"})
	}
	writeTable(w, rows)
}

func writeWorkers(w io.Writer, d *client.Description) {
	rows := [][]string{{"MACHINE SET", "WORKERS", "DETAIL"}}
	if d.AWS != nil {
		for _, set := range d.AWS.Workers {
			rows = append(rows, []string{set.Name, strconv.Itoa(set.Replicas), set.Summary()})
		}
	} else {
		for _, set := range d.OpenStack.Workers {
			rows = append(rows, []string{set.Name, strconv.Itoa(set.Replicas), set.Summary()})
		}
	}
	if len(rows) > 1 {
		fmt.Fprintln(w, "\nThe cluster itself makes its workers:")
		writeTable(w, rows)
	}
}

func joinDetail(first, second string) string {
	if second == "" {
		return first
	}
	return first + ", " + second
}
