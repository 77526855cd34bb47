package survey

import (
	"slices"
	"testing"

	"provisioner/backends/terraform/internal/state"
)

func TestClaim(t *testing.T) {
	ids := func(objects []Object) (ids []string) {
		for _, o := range objects {
			ids = append(ids, o.ID)
		}
		return ids
	}
	for name, c := range map[string]struct {
		recorded         string
		tainted          bool
		twins            []Object
		kept             string
		imported, spares []string
	}{
		"nothing":             {},
		"unrecorded":          {twins: []Object{{ID: "a"}}, kept: "a", imported: []string{"a"}},
		"the used twin":       {twins: []Object{{ID: "a"}, {ID: "b", Used: true}}, kept: "b", imported: []string{"b"}, spares: []string{"a"}},
		"the sound twin":      {twins: []Object{{ID: "a", Fault: "x"}, {ID: "b"}}, kept: "b", imported: []string{"b"}, spares: []string{"a"}},
		"the recorded twin":   {recorded: "b", twins: []Object{{ID: "a", Used: true}, {ID: "b"}}, kept: "b", spares: []string{"a"}},
		"the listing lags":    {recorded: "b", kept: "b"},
		"only the twin shows": {recorded: "b", twins: []Object{{ID: "a"}}, kept: "b", spares: []string{"a"}},
		"tainted":             {recorded: "a", tainted: true, twins: []Object{{ID: "a"}}, kept: "a", imported: []string{"a"}},
	} {
		recorded := state.Empty()
		if c.recorded != "" {
			recorded.Instances = []state.Instance{{Address: "t.n", Tainted: c.tainted, Attributes: map[string]any{"id": c.recorded}}}
		}
		s := New(recorded)
		kept := s.Claim("t.n", c.twins...)
		if imported, spares := ids(s.Unrecorded()), ids(s.Spares()); kept != c.kept || !slices.Equal(imported, c.imported) || !slices.Equal(spares, c.spares) {
			t.Errorf("%s: kept %q, imported %v, with the spares %v", name, kept, imported, spares)
		}
	}
}
