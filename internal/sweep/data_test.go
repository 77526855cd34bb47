package sweep

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// addVolume adds a volume whose tag the sweep can write.
func (c *fakeCloud) addVolume(id, answer string, outcome func(context.Context) error) {
	item := thing(id, outcome)
	record := func(_ context.Context, answer string) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		tagged := c.items[id]
		tagged.Data = &Data{Answer: answer, Record: tagged.Data.Record}
		c.items[id] = tagged
		return nil
	}
	item.Data = &Data{Answer: answer, Record: record}
	c.add(item)
}

func data(id string, d Data, needs ...string) Item {
	item := thing(id, always(nil))
	item.Data = &d
	for _, other := range needs {
		item.Before = append(item.Before, Key{"thing", other})
	}
	return item
}

func TestWhatStaysAndWhy(t *testing.T) {
	theirs := data("their-snapshot", Data{}, "snapped-by-them")
	theirs.Foreign, theirs.Remove = true, nil
	items := []Item{
		thing("network", always(nil), "retained"),
		data("deleted", Data{}), data("retained", Data{}), data("unknown", Data{}), data("parted", Data{}),
		data("snapped", Data{}, "image"), data("backup", Data{Reason: "a backup"}, "snapped", "retained"), thing("image", always(nil)),
		data("managed", Data{Reason: "managed", Always: true}, "behind"), data("behind", Data{Reason: "a backup"}),
		data("snapped-by-them", Data{}), theirs,
	}
	answer := map[string]string{"deleted": "Delete", "retained": "Retain", "parted": ReclaimPart, "snapped": "Delete", "snapped-by-them": "Delete"}
	lasting := map[string]string{"managed": "managed", "behind": "thing managed stays, and needs it", "snapped-by-them": "thing their-snapshot stays, and needs it"}
	plain := map[string]string{
		"retained": "its reclaim policy is Retain", "unknown": "no persistent volume of the cluster names it",
		"parted": "only directories in it are persistent volumes, so it may hold other data",
		"backup": "a backup", "snapped": "thing backup stays, and needs it", "image": "thing snapped stays, and needs it",
	}
	maps.Copy(plain, lasting)
	for includeData, want := range map[bool]map[string]string{false: plain, true: lasting} {
		c := newCloud(items...)
		c.policy = Policy{IncludeData: includeData, Reclaim: answer}
		foreseen := c.policy.State(Listing{Items: items})
		if _, err := c.sweep(time.Minute); err != nil {
			t.Fatal(err)
		}
		got := map[string]string{}
		for _, kept := range c.left.Kept {
			if got[kept.ID] = kept.Reason; kept.Always != (lasting[kept.ID] != "") || !c.has(kept.ID) {
				t.Errorf("%+v; there: %v", kept, c.has(kept.ID))
			}
		}
		if !maps.Equal(got, want) || len(c.items) != len(want)+1 || len(c.left.Resources) > 0 {
			t.Errorf("with data %v: kept %q, removed %v", includeData, got, c.removed)
		}
		if !slices.Equal(foreseen.Kept, c.left.Kept) || len(foreseen.Resources) != len(c.removed) {
			t.Errorf("foreseen %+v, but removed %v", foreseen, c.removed)
		}
	}
}

func TestTheAnswerOutlivesTheAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCloud()
		c.add(machine("master", func(context.Context) error {
			if listing, _ := c.list(t.Context()); len(Policy{}.State(listing).Kept) != 2 {
				t.Error("a machine went before the answer was in the cloud")
			}
			return nil
		}))
		c.addVolume("deleted", "", always(errDenied))
		c.addVolume("now-retained", answerFor("now-retained", time.Now()), always(nil))
		c.addVolume("restored", answerFor("deleted", time.Now()), always(nil))
		c.policy = Policy{Reclaim: map[string]string{"deleted": "Delete", "now-retained": "Retain"}}
		_, err := c.sweep(time.Minute)
		wantText(t, err, "thing deleted")

		time.Sleep(100 * answerLife)
		c.addVolume("deleted", c.items["deleted"].Data.Answer, always(nil))
		c.addVolume("restored", c.items["deleted"].Data.Answer, always(nil))
		c.policy = Policy{NoAnswer: "no API"}
		if _, err := c.sweep(time.Minute); err != nil || !slices.Equal(c.removed, []string{"master", "deleted"}) {
			t.Fatalf("removed %v, error %v", c.removed, err)
		}
		if reason := c.left.Kept[0].Reason; !strings.Contains(reason, "unknown: no API") {
			t.Errorf("the reason is %q", reason)
		}
	})
}

func TestAnAnswerDoesNotOutliveADestroyThatTheClusterSurvived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCloud(machine("master", always(errDenied)))
		c.addVolume("volume", "", always(nil))
		c.policy = Policy{Reclaim: map[string]string{"volume": "Delete"}}
		if _, err := c.sweep(time.Minute); err == nil || c.items["volume"].Data.Answer != "" {
			t.Errorf("after a refusal the tag is %q, error %v", c.items["volume"].Data.Answer, err)
		}
		for age, stays := range map[time.Duration]bool{time.Minute: false, answerLife: true} {
			c := newCloud(machine("master", always(nil)))
			c.addVolume("volume", answerFor("volume", time.Now().Add(-age)), always(nil))
			_, err := c.sweep(time.Minute)
			if _, again := c.sweep(time.Minute); errors.Join(err, again) != nil || c.has("volume") != stays {
				t.Errorf("an answer of %v ago: removed %v, errors %v, %v", age, c.removed, err, again)
			}
		}
	})
}

func TestAnOutdatedAnswerThatCannotBeErasedStopsTheSweep(t *testing.T) {
	deny := func(context.Context, string) error { return errDenied }
	c := newCloud(machine("master", always(nil)), data("volume", Data{Answer: answerFor("volume", time.Now()), Record: deny}))
	c.policy = Policy{Reclaim: map[string]string{"volume": "Retain"}}
	if _, err := c.sweep(time.Minute); !errors.Is(err, errDenied) || len(c.removed) > 0 {
		t.Errorf("removed %v, error %v", c.removed, err)
	}
	c.policy.Reclaim["volume"] = "Delete" // which needs no tag unless the run is cut off
	if _, err := c.sweep(time.Minute); err != nil || len(c.removed) != 2 {
		t.Errorf("removed %v, error %v", c.removed, err)
	}
}

func TestAStuckWorkerDoesNotEraseTheAnswer(t *testing.T) {
	c := newCloud(machine("master", always(nil)), machine("worker", always(errDenied)))
	c.addVolume("volume", "", always(nil))
	c.policy = Policy{Reclaim: map[string]string{"volume": "Delete"}}
	_, err := c.sweep(time.Minute)
	if failure, _ := errors.AsType[*Error](err); failure == nil || failure.Untouched || c.items["volume"].Data.Answer == "" {
		t.Errorf("the tag is %q, error %v", c.items["volume"].Data.Answer, err)
	}
	if _, err = c.sweep(time.Minute); !strings.HasPrefix(err.Error(), "nothing was removed") {
		t.Errorf("a sweep that was refused outright gave %v", err)
	}
}
