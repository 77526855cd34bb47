package stages_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"provisioner/stages"
)

var faultKinds = []string{"fail", "cancel", "panic"}

func (w *world) apply(f fault, options stages.ApplyOptions) error {
	ctx, runner := w.runner(f)
	_, err := runner.Apply(ctx, options)
	w.afterCommand(err)
	if w.count("DestroyBootstrap")+w.count("RemoveBootstrap") > 0 && (options.Preserve || options.NoWait || !w.complete) {
		w.t.Errorf("apply %+v removed the bootstrap machine (complete: %v); calls: %v", options, w.complete, w.calls)
	}
	if w.fired && f.Call == "Wait" && f.Kind == "fail" && (w.count("Diagnose") != 1 || w.count("RemoveBootstrap") > 0) {
		w.t.Errorf("a failed bootstrap must be kept and diagnosed; calls: %v", w.calls)
	}
	return err
}

func (w *world) afterCommand(err error) {
	if w.open {
		w.t.Errorf("the backend was left open; calls: %v", w.calls)
	}
	if w.fired && w.fault.Kind != "cancel" && w.fault.Call != "Mark" && err == nil {
		w.t.Errorf("%+v went unreported; calls: %v", w.fault, w.calls)
	}
}

func TestEveryFaultInApplyKeepsTheRulesAndResumes(t *testing.T) {
	for _, preserve := range []bool{false, true} {
		options := stages.ApplyOptions{Preserve: preserve}
		undisturbed := newWorld(t, t.TempDir())
		if err := undisturbed.apply(fault{}, options); err != nil {
			t.Fatal(err)
		}
		seen := map[string]int{}
		for _, call := range undisturbed.calls {
			seen[call]++
			for _, kind := range faultKinds {
				for _, effect := range []bool{false, true} {
					f := fault{Call: call, Nth: seen[call], Kind: kind, Effect: effect}
					t.Run(fmt.Sprintf("preserve=%v/%v", preserve, f), func(t *testing.T) {
						t.Parallel()
						checkFaultThenResume(t, f, options)
					})
				}
			}
		}
	}
}

func checkFaultThenResume(t *testing.T, f fault, options stages.ApplyOptions) {
	w := newWorld(t, t.TempDir())
	_ = w.apply(f, options) // judged inside
	if !w.fired {
		t.Fatalf("the fault never fired; calls: %v", w.calls)
	}
	if w.network && !w.hasData() {
		t.Error("the backend's data is gone")
	}
	// Once anything is built, preserve mode must hold without being repeated.
	resume := stages.ApplyOptions{Preserve: options.Preserve && !w.network}
	if err := w.apply(fault{}, resume); err != nil {
		t.Fatalf("resume: %v", err)
	}
	if !w.complete || w.bootstrap != options.Preserve {
		t.Errorf("after the resume: complete %v, bootstrap machine %v", w.complete, w.bootstrap)
	}
	if slices.Contains(w.marks, stages.MarkPreserved) != options.Preserve ||
		!slices.Contains(w.marks, stages.MarkProvisioned) || !slices.Contains(w.marks, stages.MarkBootstrapComplete) {
		t.Errorf("marks in the cloud: %v", w.marks)
	}
}

func TestRulesHoldOverAnyHistory(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		if err := flag.Set("rapid.seed", "20261225"); err != nil {
			t.Fatal(err)
		}
	}
	faults := rapid.Custom(func(t *rapid.T) fault {
		return fault{
			Call: rapid.SampledFrom([]string{"", "Account", "Marks", "Mark", "Preflight", "Provision", "CollectState",
				"Inventory", "Wait", "DestroyBootstrap", "RemoveBootstrap", "Destroy", "Close"}).Draw(t, "call"),
			Nth:    rapid.IntRange(1, 2).Draw(t, "nth"),
			Kind:   rapid.SampledFrom(faultKinds).Draw(t, "kind"),
			Effect: rapid.Bool().Draw(t, "effect"),
		}
	})
	rapid.Check(t, func(rt *rapid.T) {
		w := newWorld(rt, t.TempDir())
		for range rapid.IntRange(1, 8).Draw(rt, "commands") {
			f, flagged := faults.Draw(rt, "fault"), rapid.Bool().Draw(rt, "flag")
			protected := w.bootstrap && slices.Contains(w.marks, stages.MarkPreserved)
			switch rapid.SampledFrom([]string{"apply", "apply", "no-wait", "bootstrap", "destroy", "lose"}).Draw(rt, "command") {
			case "apply":
				_ = w.apply(f, stages.ApplyOptions{Preserve: flagged})
			case "no-wait":
				_ = w.apply(f, stages.ApplyOptions{Preserve: flagged, NoWait: true})
			case "bootstrap":
				ctx, runner := w.runner(f)
				_, err := runner.DestroyBootstrap(ctx, stages.DestroyBootstrapOptions{})
				w.afterCommand(err)
				if w.network && !w.bootstrap && !w.complete {
					rt.Errorf("the bootstrap machine went before completion; calls: %v", w.calls)
				}
				protected = false
			case "destroy":
				ctx, runner := w.runner(f)
				_, err := runner.Destroy(ctx, stages.DestroyOptions{IncludeBootstrap: flagged})
				w.afterCommand(err)
				protected = protected && !flagged
			case "lose":
				if err := os.RemoveAll(filepath.Join(w.dir, ".provisioner")); err != nil {
					rt.Fatal(err)
				}
			}
			if protected && !w.bootstrap {
				rt.Errorf("a preserved machine was lost; calls: %v", w.calls)
			}
		}
		ctx, runner := w.runner(fault{})
		_, err := runner.Destroy(ctx, stages.DestroyOptions{IncludeBootstrap: true})
		if err != nil || w.network || w.bootstrap {
			rt.Errorf("the last destroy left the cluster: %v", err)
		}
	})
}

func TestTheOrderOfAnUndisturbedApply(t *testing.T) {
	for name, tc := range map[string]struct {
		options stages.ApplyOptions
		want    []string
	}{
		"default": {want: []string{"Preflight", "Provision", "CollectState", "Wait", "CollectState",
			"DestroyBootstrap", "RemoveBootstrap", "CollectState", "Close"}},
		"preserve": {stages.ApplyOptions{Preserve: true}, []string{"Preflight", "Provision", "CollectState", "Wait", "CollectState", "Close"}},
		"no wait":  {stages.ApplyOptions{NoWait: true}, []string{"Preflight", "Provision", "CollectState", "Close"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, t.TempDir())
			if err := w.apply(fault{}, tc.options); err != nil {
				t.Fatal(err)
			}
			got := slices.DeleteFunc(w.calls, func(call string) bool { return call == "Account" || call == "Marks" || call == "Mark" })
			if !slices.Equal(got, tc.want) {
				t.Errorf("calls %v, want %v", got, tc.want)
			}
			if _, err := os.Stat(filepath.Join(w.dir, ".clusterapi_output", "Cluster.yaml")); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestTheFirstFailureNamesTheStage(t *testing.T) {
	for call, want := range map[string]stages.Stage{
		"Preflight": stages.StagePreflight, "Provision": stages.StageProvision, "Wait": stages.StageWait,
		"CollectState": stages.StageCollect, "DestroyBootstrap": stages.StageDestroyBootstrap,
	} {
		err := newWorld(t, t.TempDir()).apply(fault{Call: call, Kind: "fail"}, stages.ApplyOptions{})
		if failure, ok := errors.AsType[*stages.Error](err); !ok || failure.Stage != want || !errors.Is(err, errInjected) {
			t.Errorf("%s failed as %v, want stage %s", call, err, want)
		}
	}
}
