package module

import (
	"slices"
	"testing"

	"provisioner/backends/terraform/internal/state"
)

func TestWhichObjectCounts(t *testing.T) {
	ids := func(objects []Object) (ids []string) {
		for _, o := range objects {
			ids = append(ids, o.ID)
		}
		return ids
	}
	for name, c := range map[string]struct {
		recorded             string
		tainted              bool
		objects              []Object
		kept                 string
		imported, duplicates []string
	}{
		"nothing":               {},
		"unrecorded":            {objects: []Object{{ID: "a"}}, kept: "a", imported: []string{"a"}},
		"the used object":       {objects: []Object{{ID: "a"}, {ID: "b", Used: true}}, kept: "b", imported: []string{"b"}, duplicates: []string{"a"}},
		"the sound object":      {objects: []Object{{ID: "a", Fault: "x"}, {ID: "b"}}, kept: "b", imported: []string{"b"}, duplicates: []string{"a"}},
		"the recorded object":   {recorded: "b", objects: []Object{{ID: "a", Used: true}, {ID: "b"}}, kept: "b", duplicates: []string{"a"}},
		"the listing lags":      {recorded: "b", kept: "b"},
		"only the object shows": {recorded: "b", objects: []Object{{ID: "a"}}, kept: "b", duplicates: []string{"a"}},
		"tainted":               {recorded: "a", tainted: true, objects: []Object{{ID: "a"}}, kept: "a", imported: []string{"a"}},
	} {
		recorded := state.Empty()
		if c.recorded != "" {
			recorded.Instances = []state.Instance{{Address: "t.n", Tainted: c.tainted, Attributes: map[string]any{"id": c.recorded}}}
		}
		s := NewMatches(recorded)
		kept := s.Add("t.n", c.objects...)
		if imported, duplicates := ids(s.Unrecorded()), ids(s.Duplicates()); kept != c.kept || !slices.Equal(imported, c.imported) || !slices.Equal(duplicates, c.duplicates) {
			t.Errorf("%s: kept %q, imported %v, with the duplicates %v", name, kept, imported, duplicates)
		}
	}
}
