package redact

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestValueCleansEveryString(t *testing.T) {
	type constant string
	type tree struct {
		Text     string
		Hidden   string `json:"-"`
		Constant constant
		Children []*tree
		Any      map[string]any
	}
	build := func(text, hidden string) *tree {
		return &tree{text, hidden, "canary", []*tree{{Text: text}, nil}, map[string]any{"a": tree{Text: text}, "b": []string{text}, "c": nil}}
	}
	secrets, got := &Set{}, build("a canary", "unknown secret")
	secrets.Add("canary")
	secrets.Value(got)
	if difference := cmp.Diff(build("a "+Placeholder, ""), got); difference != "" {
		t.Error(difference)
	}
}
