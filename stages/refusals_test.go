package stages_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"provisioner/backends"
	"provisioner/stages"
)

func applied(t *testing.T, options stages.ApplyOptions) *world {
	t.Helper()
	w := newWorld(t, t.TempDir())
	if err := w.apply(fault{}, options); err != nil {
		t.Fatal(err)
	}
	return w
}

func (w *world) path(name string) string { return filepath.Join(w.dir, ".provisioner", name) }

// everyCommand runs all three, as forcefully as they can be asked.
func (w *world) everyCommand(adjust func(*stages.Runner)) map[string]error {
	errs := map[string]error{}
	ctx, runner := w.runner(fault{})
	if adjust != nil {
		adjust(runner)
	}
	_, errs["apply"] = runner.Apply(ctx, stages.ApplyOptions{})
	_, errs["destroy bootstrap"] = runner.DestroyBootstrap(ctx, stages.DestroyBootstrapOptions{Force: true})
	_, errs["destroy"] = runner.Destroy(ctx, stages.DestroyOptions{IncludeBootstrap: true})
	return errs
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryCommandRefusesAndDeletesNothing(t *testing.T) {
	journal := func(content string) func(*testing.T, *world) {
		return func(t *testing.T, w *world) { must(t, os.WriteFile(w.path("journal.json"), []byte(content), 0o600)) }
	}
	for name, tc := range map[string]struct {
		spoil  func(*testing.T, *world)
		adjust func(*stages.Runner)
		want   []string
	}{
		"another account":   {spoil: func(_ *testing.T, w *world) { w.account = "account B" }, want: []string{"account A", "account B"}},
		"another backend":   {adjust: func(r *stages.Runner) { r.Backend = "second" }, want: []string{"first", "second"}},
		"other assets":      {adjust: func(r *stages.Runner) { r.InfraID = "demo-new" }, want: []string{"demo-x7k2p", "demo-new"}},
		"truncated journal": {spoil: journal(`{"version": 1, "inf`), want: []string{"journal.json is damaged", "aside"}},
		"empty journal":     {spoil: journal(""), want: []string{"journal.json is damaged"}},
		"blank journal":     {spoil: journal(`{"version": 1}`), want: []string{"journal.json is damaged"}},
		"newer journal":     {spoil: journal(`{"version": 2}`), want: []string{"format version 2"}},
		"unwritable inventory": {want: []string{"inventory.json"}, spoil: func(t *testing.T, w *world) {
			must(t, os.Remove(w.path("inventory.json")))
			must(t, os.MkdirAll(w.path("inventory.json/occupied"), 0o700))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := applied(t, stages.ApplyOptions{NoWait: true})
			if tc.spoil != nil {
				tc.spoil(t, w)
			}
			for command, err := range w.everyCommand(tc.adjust) {
				for _, want := range tc.want {
					if err == nil || !strings.Contains(err.Error(), want) {
						t.Errorf("%s: %v, want a mention of %q", command, err, want)
					}
				}
			}
			if !w.bootstrap || !w.network || !w.hasData() {
				t.Errorf("something was deleted; calls: %v", w.calls)
			}
		})
	}
}

func TestASecondRunNamesTheHolder(t *testing.T) {
	w := newWorld(t, t.TempDir())
	ctx, runner := w.runner(fault{})
	var second error
	runner.Preflight = func(ctx context.Context) error {
		_, second = runner.Destroy(ctx, stages.DestroyOptions{})
		return nil
	}
	_, err := runner.Apply(ctx, stages.ApplyOptions{})
	must(t, err)
	if want := fmt.Sprintf("provisioner apply (process %d ", os.Getpid()); second == nil || !strings.Contains(second.Error(), want) {
		t.Errorf("second run: %v, want a mention of %q", second, want)
	}
}

func TestPreservedMachineNeedsTheFlagEvenWithoutAJournal(t *testing.T) {
	w := applied(t, stages.ApplyOptions{Preserve: true})
	must(t, os.RemoveAll(w.path("")))
	ctx, runner := w.runner(fault{})
	_, err := runner.Destroy(ctx, stages.DestroyOptions{})
	if _, refusal := errors.AsType[*backends.ConfigError](err); !refusal || !errors.Is(err, stages.ErrPreserved) || !w.network {
		t.Fatalf("destroy: %v", err)
	}
	_, err = runner.DestroyBootstrap(ctx, stages.DestroyBootstrapOptions{})
	must(t, err)
	_, err = runner.Destroy(ctx, stages.DestroyOptions{})
	must(t, err)
	if w.network {
		t.Error("the cluster is still there")
	}
}

func TestDestroyBootstrapNeedsCompletionOrForce(t *testing.T) {
	w := applied(t, stages.ApplyOptions{NoWait: true})
	ctx, runner := w.runner(fault{})
	if _, err := runner.DestroyBootstrap(ctx, stages.DestroyBootstrapOptions{}); !errors.Is(err, stages.ErrNotComplete) || !w.bootstrap {
		t.Fatalf("without force: %v", err)
	}
	_, err := runner.DestroyBootstrap(ctx, stages.DestroyBootstrapOptions{Force: true})
	must(t, err)
	must(t, w.apply(fault{}, stages.ApplyOptions{NoWait: true}))
	if w.bootstrap {
		t.Error("a later apply made a new bootstrap machine")
	}
}

func TestFailedCleanUpSaysThatTheClusterIsUp(t *testing.T) {
	err := newWorld(t, t.TempDir()).apply(fault{Call: "RemoveBootstrap", Kind: "fail"}, stages.ApplyOptions{})
	if err == nil || !strings.Contains(err.Error(), "the cluster is up") {
		t.Errorf("got %v", err)
	}
}

func TestAProvisionThatRunsOutOfTimeIsDiagnosed(t *testing.T) {
	w := newWorld(t, t.TempDir())
	ctx, runner := w.runner(fault{})
	runner.ProvisionTimeout = time.Nanosecond
	_, err := runner.Apply(ctx, stages.ApplyOptions{})
	if err == nil || !strings.Contains(err.Error(), "provision: not finished after 1ns (--provision-timeout)") || w.count("Diagnose") != 1 {
		t.Errorf("got %v; calls: %v", err, w.calls)
	}
}

func TestACollectionThatRunsOutOfTimeNamesItsFlag(t *testing.T) {
	w := applied(t, stages.ApplyOptions{})
	ctx, runner := w.runner(fault{})
	runner.CollectTimeout, runner.OpenBackend = time.Nanosecond, nil
	_, err := runner.Destroy(ctx, stages.DestroyOptions{})
	if err == nil || !strings.Contains(err.Error(), "collect: not finished after 1ns (--collect-timeout)") || !w.network {
		t.Errorf("got %v; calls: %v", err, w.calls)
	}
}

func TestDestroyWithoutConsentOrForShowChangesNothing(t *testing.T) {
	w := applied(t, stages.ApplyOptions{})
	before, err := os.ReadFile(w.path("journal.json"))
	must(t, err)
	ctx, runner := w.runner(fault{})
	result, err := runner.Destroy(ctx, stages.DestroyOptions{DryRun: true})
	must(t, err)
	if after, _ := os.ReadFile(w.path("journal.json")); len(result.Removed) != 1 || !slices.Equal(before, after) {
		t.Errorf("the dry run listed %v, or wrote to the journal", result.Removed)
	}
	decline := func(context.Context, string, *backends.State) (bool, error) { return false, nil }
	if _, err := runner.Destroy(ctx, stages.DestroyOptions{Confirm: decline}); !errors.Is(err, stages.ErrDeclined) || !w.network {
		t.Errorf("declined destroy: %v", err)
	}
	must(t, w.apply(fault{}, stages.ApplyOptions{}))
}

func TestADestroyedDirectoryKeepsItsRecordsAndServesAgain(t *testing.T) {
	w := applied(t, stages.ApplyOptions{Preserve: true})
	ctx, runner := w.runner(fault{Call: "Destroy", Kind: "fail"})
	if _, err := runner.Destroy(ctx, stages.DestroyOptions{IncludeBootstrap: true}); err == nil {
		t.Fatal("the fault was lost")
	}
	if err := w.apply(fault{}, stages.ApplyOptions{}); err == nil || !strings.Contains(err.Error(), "destroy") {
		t.Errorf("apply on a half-destroyed cluster: %v", err)
	}
	ctx, runner = w.runner(fault{})
	_, err := runner.Destroy(ctx, stages.DestroyOptions{IncludeBootstrap: true})
	must(t, err)
	if w.hasData() {
		t.Error("the backend's data, with its secrets, outlived the cluster")
	}
	runner.Backend = "second"
	result, err := runner.Apply(ctx, stages.ApplyOptions{})
	must(t, err)
	if result.Journal.Backend != "second" || w.bootstrap {
		t.Errorf("the new cluster inherited from the old: %+v", result.Journal)
	}
	if kept, _ := filepath.Glob(w.path("archive/*/collected/*-before-destroy.json")); len(kept) == 0 {
		t.Error("what was collected before the destroy is not in the archive")
	}
}

func TestAFailedPreflightLeavesTheDirectoryFree(t *testing.T) {
	w := newWorld(t, t.TempDir())
	if w.apply(fault{Call: "Preflight", Kind: "fail"}, stages.ApplyOptions{Preserve: true}) == nil {
		t.Fatal("the fault was lost")
	}
	w.account = "account B"
	ctx, runner := w.runner(fault{})
	runner.Backend = "second"
	_, err := runner.Apply(ctx, stages.ApplyOptions{})
	must(t, err)
}

func TestVersion1FilesOpenWhole(t *testing.T) {
	journal, err := stages.ReadJournal("../testdata/stored/v1")
	must(t, err)
	state, err := stages.ReadInventory("../testdata/stored/v1")
	must(t, err)
	const want = "demo-x7k2p capi 123456789012 [provisioned preserved] wait-for-bootstrap failed 45m0s"
	entry := journal.Timeline[0]
	got := fmt.Sprintln(journal.InfraID, journal.Backend, journal.Account, journal.Marks, entry.Stage, entry.Outcome, entry.End.Sub(entry.Start))
	if strings.TrimSpace(got) != want {
		t.Errorf("got  %swant %s", got, want)
	}
	const name = "demo-x7k2p-bootstrap"
	machine := backends.Machine{
		Name: name, Role: backends.RoleBootstrap, ID: "i-0abc", Zone: "us-east-2a", State: "running", PrivateAddress: "10.0.0.9", PublicAddress: "203.0.113.9",
	}
	resource := backends.Resource{Kind: "instance", ID: "i-0abc", Name: name, Evidence: "tag", Bootstrap: true}
	if state.Machines[0] != machine || state.Resources[0] != resource {
		t.Errorf("got %+v", state)
	}
}

func TestAProtectedMachineStopsDestroyBeforeAnythingGoes(t *testing.T) {
	w := applied(t, stages.ApplyOptions{NoWait: true})
	w.protection = "termination protection"
	ctx, runner := w.runner(fault{})
	result, err := runner.Destroy(ctx, stages.DestroyOptions{IncludeBootstrap: true})
	if _, refusal := errors.AsType[*backends.ConfigError](err); !refusal || !errors.Is(err, stages.ErrProtected) ||
		!strings.Contains(err.Error(), "demo-x7k2p-bootstrap: termination protection") || w.count("Destroy") > 0 || result.Journal.Destroying {
		t.Errorf("got %v; calls: %v", err, w.calls)
	}
}

func TestTheAccountIsQuestionedOnlyWhereNothingVouchesForIt(t *testing.T) {
	wrong := errors.New("it has no such zone")
	destroy := func(w *world, dryRun bool) error {
		ctx, runner := w.runner(fault{})
		_, err := runner.Destroy(ctx, stages.DestroyOptions{DryRun: dryRun, CheckAccount: func(context.Context) error { return wrong }})
		return err
	}
	for _, dryRun := range []bool{true, false} {
		if err := destroy(newWorld(t, t.TempDir()), dryRun); !errors.Is(err, wrong) {
			t.Errorf("an empty account with no journal: %v", err)
		}
	}
	w := applied(t, stages.ApplyOptions{})
	must(t, os.RemoveAll(w.path("")))
	must(t, destroy(w, false)) // the cluster is there
	must(t, destroy(w, false)) // the journal names the account
}
