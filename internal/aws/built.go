package aws

import (
	"cmp"
	"context"
	"slices"

	"provisioner/internal/sweep"
)

// Built is the part of a cluster's listing that a backend makes. Backends take
// from it what is the cluster's, and delete through it.
type Built []found

// Own is one of the cluster's resources. T is the SDK's description, Zone or Record.
type Own[T any] struct {
	Kind, ID, Name string
	Facts          T
	// ByProvider marks what has the Cluster API provider's tag.
	ByProvider bool
	// Remove asks for the deletion that a destroy would. It is nil where a destroy
	// would refuse, and Obstacle then says why.
	Remove   func(context.Context) error
	Obstacle string
}

// Zone describes a private hosted zone.
type Zone struct {
	// Records includes the zone's own SOA and NS.
	Records int64
}

// Record describes a DNS record.
type Record struct {
	ZoneID, Type string
	// Target is the one host that it points at, in lower case, or empty.
	Target string
}

// Built lists what a backend may have made of the cluster. It sees all of it, or fails.
func (c *Cloud) Built(ctx context.Context) (Built, error) { return c.listBuilt(ctx, built) }

// BuiltNetwork is Built without DNS and IAM.
func (c *Cloud) BuiltNetwork(ctx context.Context) (Built, error) {
	return c.listBuilt(ctx, builtNetwork)
}

func (c *Cloud) listBuilt(ctx context.Context, extent scope) (Built, error) {
	s, err := c.observe(ctx, c.owner(), extent)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(s.items, func(a, b found) int { return cmp.Compare(a.ID, b.ID) })
	return slices.DeleteFunc(s.items, func(f found) bool { return f.whose != ours }), nil
}

// Select returns the resources that T describes, sorted by ID.
func Select[T any](all Built) []Own[T] {
	var selected []Own[T]
	for item, facts := range withFacts[T](all) {
		own := Own[T]{Kind: item.Kind, ID: item.ID, Name: item.Name, Facts: facts, ByProvider: item.byProvider, Obstacle: item.Obstacle}
		if item.Remove != nil {
			own.Remove = func(ctx context.Context) error {
				if err := item.Remove(ctx); !sweep.IsPending(err) {
					return concise(unlessGone(err))
				}
				return nil
			}
		}
		selected = append(selected, own)
	}
	return selected
}
