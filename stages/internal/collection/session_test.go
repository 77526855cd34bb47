package collection

import (
	"context"
	"errors"
	"testing"
	"time"

	"provisioner/backends"
)

type countingCloud struct{ deletions int }

func (*countingCloud) Inventory(context.Context) (*backends.State, error) {
	return &backends.State{}, nil
}

func (c *countingCloud) RemoveBootstrap(context.Context) error { c.deletions++; return nil }

func (c *countingCloud) Destroy(context.Context) error { c.deletions++; return nil }

func TestOnlyTheCurrentReceiptDeletes(t *testing.T) {
	ctx, cloud := t.Context(), &countingCloud{}
	config := Config{
		Cloud: cloud, CollectTimeout: time.Minute,
		Store:   func(*backends.State) error { return nil },
		Retain:  func(*backends.State, string) error { return nil },
		Observe: func(collect func() error) error { return collect() },
	}
	requireVoid := func(name string, r *Receipt) {
		if err := r.Destroy(ctx, nil); !errors.Is(err, ErrVoid) {
			t.Errorf("a %s receipt gave %v", name, err)
		}
	}
	var escaped *Receipt
	err := With(ctx, config, func(s *Session) error {
		requireVoid("forged", &Receipt{})
		expired, _ := s.Collect(ctx)
		s.Expire()
		requireVoid("stale", expired)
		spent, _ := s.Collect(ctx)
		err := spent.DestroyBootstrap(ctx)
		requireVoid("spent", spent)
		escaped, _ = s.Collect(ctx)
		return err
	})
	requireVoid("leaked", escaped)
	if err != nil || cloud.deletions != 1 {
		t.Errorf("%d deletions, want 1; error: %v", cloud.deletions, err)
	}
}
