package parallel

import (
	"context"
	"strings"
	"testing"
)

func TestAPanicBecomesAnErrorAndStopsTheRest(t *testing.T) {
	err := Run(t.Context(),
		func(context.Context) error { panic("no ID") },
		func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
	failed := make(chan error)
	Go(func() { panic("no ID") }, func(err error) { failed <- err })
	for _, err := range []error{err, <-failed} {
		if err == nil || !strings.Contains(err.Error(), "internal error: no ID") {
			t.Errorf("got %v", err)
		}
	}
}
