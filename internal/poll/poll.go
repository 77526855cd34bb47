// Package poll pauses and repeats for as long as a context lasts.
package poll

import (
	"context"
	"time"
)

// Sleep pauses. If the context ends first, it returns the cause.
func Sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Until repeats check until it returns nil, with pauses that grow slowly from
// first to longest. If the context ends, it returns the last error that check
// gave before that, since the context's own would hide what was last seen.
func Until(ctx context.Context, first, longest time.Duration, check func(context.Context) error) (last error) {
	for pause := first; ; pause = min(pause+first/4, longest) {
		if err := check(ctx); err == nil || last == nil || ctx.Err() == nil {
			last = err
		}
		if last == nil || Sleep(ctx, pause) != nil {
			return last
		}
	}
}
