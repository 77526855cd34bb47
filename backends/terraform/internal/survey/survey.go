// Package survey matches what a cloud holds to the addresses of a module, so
// that whatever was made and not recorded is adopted instead of made again.
package survey

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"provisioner/backends/terraform/internal/state"
)

// Object is something in the cloud that is provably the cluster's.
type Object struct {
	// Address is filled in by the survey.
	Address state.Address
	// ID is what Terraform imports it by.
	ID string
	// Used is whether other things rest on it. A used twin is never deleted.
	Used bool
	// Pending is its state while the cloud is still making or deleting it.
	Pending string
	// Fault is why it will never work.
	Fault string
	// Precious marks a control-plane machine, which may be deleted only if it is
	// a failed twin.
	Precious bool
	// Remove deletes it, if that can ever be safe.
	Remove func(context.Context) error
	// Complete, if set, adds what it lacks of ours to a list that others add to as
	// well. Terraform can only replace such a list, and so ignores it.
	Complete func(context.Context) error
}

// Deleting is the Pending state of an object that is on its way out.
const Deleting = "being deleted"

// Leaving reports whether the cloud is deleting the object.
func (o Object) Leaving() bool { return o.Pending == Deleting }

// Survey is one look at the cloud. It is safe for concurrent use.
type Survey struct {
	recorded map[state.Address]string

	mu     sync.Mutex
	found  map[state.Address]Object
	spares []Object
}

// New begins a survey. A tainted instance counts as not recorded.
func New(s *state.State) *Survey {
	recorded := map[state.Address]string{}
	for _, instance := range s.Instances {
		if !instance.Tainted {
			recorded[instance.Address] = instance.Text("id")
		}
	}
	return &Survey{recorded: recorded, found: map[state.Address]Object{}}
}

// Claim takes every object that has the name of the address's resource, and
// returns the ID of the one that counts, if any. There can be several, since
// a request whose reply is lost is sent again.
func (s *Survey) Claim(address state.Address, twins ...Object) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A listing may lag, so a recorded object counts even if it is not seen.
	kept := s.recorded[address]
	if len(twins) == 0 {
		return kept
	}
	rank := func(o Object) int {
		return slices.Index([]bool{o.ID == kept, o.Used, o.Fault == "" && !o.Leaving(), true}, true)
	}
	best := slices.MinFunc(twins, func(a, b Object) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.ID, b.ID)) })
	best.Address, kept = address, cmp.Or(kept, best.ID)
	s.found[address] = best
	for _, twin := range twins {
		if twin.ID != kept {
			twin.Address = address
			s.spares = append(s.spares, twin)
		}
	}
	return kept
}

// Note takes an object of which the cloud allows only one, such as a route.
func (s *Survey) Note(address state.Address, importID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found[address] = Object{Address: address, ID: importID}
}

// At returns the object that was seen for the address.
func (s *Survey) At(address state.Address) (Object, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	object, found := s.found[address]
	return object, found
}

// Has reports whether an object was seen for the address.
func (s *Survey) Has(address state.Address) bool {
	_, found := s.At(address)
	return found
}

// Found returns one object for each address that has any.
func (s *Survey) Found() []Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.found), func(a, b Object) int { return cmp.Compare(a.Address, b.Address) })
}

// Unrecorded returns what must be imported.
func (s *Survey) Unrecorded() []Object {
	return slices.DeleteFunc(s.Found(), func(o Object) bool {
		_, recorded := s.recorded[o.Address]
		return recorded
	})
}

// Spares returns the twins that do not count.
func (s *Survey) Spares() []Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.spares)
}

// Select returns the objects that convert yields for the items it accepts.
func Select[T any](items []T, convert func(T) (Object, bool)) []Object {
	var objects []Object
	for _, item := range items {
		if object, accepted := convert(item); accepted {
			objects = append(objects, object)
		}
	}
	return objects
}
