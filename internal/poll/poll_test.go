package poll

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestUntilGivesWhatWasSeenBeforeTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		busy := errors.New("busy")
		err := Until(ctx, time.Second, time.Second, func(ctx context.Context) error {
			return cmp.Or(Sleep(ctx, 25*time.Second), busy)
		})
		if !errors.Is(err, busy) {
			t.Errorf("got %v", err)
		}
	})
}

func TestUntilSlowsDownAndEndsAtSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, tries := time.Now(), 0
		err := Until(t.Context(), 4*time.Second, 5*time.Second, func(context.Context) error {
			if tries++; tries < 4 {
				return errors.New("busy")
			}
			return nil
		})
		if took := time.Since(start); err != nil || took != 14*time.Second {
			t.Errorf("got %v after %s", err, took)
		}
	})
}
