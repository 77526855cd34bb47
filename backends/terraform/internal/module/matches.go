package module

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
	// Address is filled in by Matches.
	Address state.Address
	// ID is what Terraform imports it by.
	ID string
	// Used is whether other things rest on it. A used duplicate is never deleted.
	Used bool
	// Pending is its state while the cloud is still making or deleting it.
	Pending string
	// Fault is why it will never work.
	Fault string
	// ControlPlane marks a machine that may be deleted only as a failed duplicate.
	ControlPlane bool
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

// Matches pairs what a cloud holds with the addresses of a module, so that what was
// made and not recorded is imported and not made again. It is safe for concurrent use.
type Matches struct {
	recorded map[state.Address]string

	mu         sync.Mutex
	found      map[state.Address]Object
	duplicates []Object
}

// NewMatches begins with none. A tainted instance counts as not recorded.
func NewMatches(s *state.State) *Matches {
	recorded := map[state.Address]string{}
	for _, instance := range s.Instances {
		if !instance.Tainted {
			recorded[instance.Address] = instance.Text("id")
		}
	}
	return &Matches{recorded: recorded, found: map[state.Address]Object{}}
}

// Add takes every object that has the name of the address's resource, and
// returns the ID of the one that counts, if any. There can be several, since
// a request whose reply is lost is sent again.
func (m *Matches) Add(address state.Address, objects ...Object) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	// A listing may lag, so a recorded object counts even if it is not seen.
	kept := m.recorded[address]
	if len(objects) == 0 {
		return kept
	}
	rank := func(o Object) int {
		return slices.Index([]bool{o.ID == kept, o.Used, o.Fault == "" && !o.Leaving(), true}, true)
	}
	best := slices.MinFunc(objects, func(a, b Object) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.ID, b.ID)) })
	best.Address, kept = address, cmp.Or(kept, best.ID)
	m.found[address] = best
	for _, object := range objects {
		if object.ID != kept {
			object.Address = address
			m.duplicates = append(m.duplicates, object)
		}
	}
	return kept
}

// AddUnique takes an object of which the cloud allows only one, such as a route.
func (m *Matches) AddUnique(address state.Address, importID string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.found[address] = Object{Address: address, ID: importID}
}

// At returns the object that was seen for the address.
func (m *Matches) At(address state.Address) (Object, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	object, found := m.found[address]
	return object, found
}

// Has reports whether an object was seen for the address.
func (m *Matches) Has(address state.Address) bool {
	_, found := m.At(address)
	return found
}

// Found returns one object for each address that has any.
func (m *Matches) Found() []Object {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.found), func(a, b Object) int { return cmp.Compare(a.Address, b.Address) })
}

// Unrecorded returns what must be imported.
func (m *Matches) Unrecorded() []Object {
	return slices.DeleteFunc(m.Found(), func(o Object) bool {
		_, recorded := m.recorded[o.Address]
		return recorded
	})
}

// Duplicates returns the objects that do not count.
func (m *Matches) Duplicates() []Object {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.duplicates)
}
