package aws

import (
	"context"
	"testing"
)

func TestAPanicInAParallelStepBecomesItsError(t *testing.T) {
	wantText(t, together(t.Context(), func(context.Context) error { panic("no ID") }), "internal error: no ID")
	wantText(t, each(t.Context(), []string{"no name"}, func(_ context.Context, value string) error { panic(value) }), "internal error: no name")
}
