package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"provisioner/backends"
	"provisioner/client"
	"provisioner/internal/model"
	"provisioner/internal/progress"
)

func (s *session) writeDestroyed(w io.Writer, r *client.DestroyResult) {
	switch {
	case !r.Found:
		fmt.Fprintf(w, "Nothing of cluster %s was found in %s.\n", r.InfraID, r.Account)
	case len(r.Resources) == 0:
		fmt.Fprintf(w, "Of cluster %s, only data was found. Nothing was deleted.\n", r.InfraID)
	case r.DryRun:
		writeResources(w, r)
	default:
		fmt.Fprintf(w, "Cluster %s is destroyed.\nA fresh listing shows none of its %s.\n", r.InfraID, countResources(r.Resources))
	}
	s.writeRest(w, r)
	if r.DryRun && len(r.Resources) > 0 {
		fmt.Fprintf(w, "\nCluster %s has %s. Nothing was changed.\nNext: the same command without --dry-run\n",
			r.InfraID, countResources(r.Resources))
	}
}

func writeResources(w io.Writer, r *client.DestroyResult) {
	rows := [][]string{{"ACTION", "KIND", "NAME", "ID", "EVIDENCE"}}
	for _, resource := range r.Resources {
		action, evidence := "delete", resource.Evidence
		switch {
		case resource.Blocked != "":
			action, evidence = "blocked", evidence+" ("+resource.Blocked+")"
		case resource.Shared:
			action = "untag"
		}
		rows = append(rows, []string{action, resource.Kind, cmp.Or(resource.Name, "-"), resource.ID, evidence})
	}
	writeTable(w, rows)
}

// writeRest names what a destroy takes from others, keeps, or cannot see.
func (s *session) writeRest(w io.Writer, r *client.DestroyResult) {
	records := slices.DeleteFunc(slices.Clone(r.Resources), func(resource backends.Resource) bool { return resource.Value == "" })
	if len(records) > 0 {
		fmt.Fprintln(w, "\nRecords that others put in the cluster's zone go with it:")
	}
	for _, record := range records {
		fmt.Fprintf(w, "  %s %s\n", record.Name, record.Value)
	}
	if len(r.Kept) > 0 {
		fmt.Fprintln(w, "\nThis data stays, and may cost money:")
	}
	for _, kept := range r.Kept {
		title := "keep " + kept.Kind + " " + kept.ID
		if kept.Name != "" && kept.Name != kept.ID {
			title += " (" + kept.Name + ")"
		}
		fmt.Fprintf(w, "  %s, %s\n    Why: %s\n", title, cmp.Or(kept.Size, "size unknown"), kept.Reason)
		if kept.Command != "" {
			fmt.Fprintf(w, "    To remove it: %s\n", kept.Command)
		}
	}
	includeData := s.suggest("provisioner", "destroy", "--include-data")
	switch always := len(slices.DeleteFunc(slices.Clone(r.Kept), func(k backends.Kept) bool { return !k.Always })); {
	case always == len(r.Kept):
	case always == 0:
		fmt.Fprintf(w, "To remove all of it:\n  %s\n", includeData)
	default:
		fmt.Fprintf(w, "To remove all but the %s that provisioner never removes:\n  %s\n", count(always, "item"), includeData)
	}
	if len(r.Unseen) > 0 {
		fmt.Fprintln(w, "\nThese could not be seen, so more may be left:")
	}
	for _, unseen := range r.Unseen {
		fmt.Fprintf(w, "  %s: %s\n", unseen.Kind, unseen.Reason)
	}
}

// confirm shows both lists and asks, on the terminal that the answer comes from.
func (s *session) confirm(ctx context.Context, r *client.DestroyResult) (bool, error) {
	var text strings.Builder
	writeResources(&text, r)
	s.writeRest(&text, r)
	fmt.Fprintf(&text, "\nDestroy cluster %s in %s, with %s and %s in all?\nThis cannot be undone. Type yes to go on: ",
		r.InfraID, r.Account, count(len(r.Cluster.Machines), "machine"), countResources(r.Resources))
	if err := s.prompt(progress.Printable(text.String())); err != nil {
		return false, model.Refuse("cannot ask on the terminal: %w; pass --yes to go on unasked", err)
	}
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(s.stdin).ReadString('\n')
		answers <- answer
	}()
	select {
	case answer := <-answers:
		return strings.EqualFold(strings.TrimSpace(answer), "yes"), nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// prompt writes to the terminal of stdin, which a shell opens for writing too
// unless it was redirected.
func (s *session) prompt(text string) error {
	if _, err := io.WriteString(s.stdin.(*os.File), text); err == nil {
		return nil
	}
	return os.WriteFile("/dev/tty", []byte(text), 0)
}
