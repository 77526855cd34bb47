// Package sweep deletes what a listing shows, in dependency order and in
// parallel, until a fresh listing has nothing but the data that is to stay. It
// knows no cloud.
package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/model"
)

// Key names an item. In a dependency, an empty ID means every item of the kind,
// and a key that is not in the listing is ignored.
type Key struct{ Kind, ID string }

// Item is one thing in a listing.
type Item struct {
	model.Resource

	// After names what must be gone before this item is touched.
	After []Key
	// Before names what cannot go while this item exists.
	Before []Key
	// ProvenBy names the items without which this one could not be recognised
	// as ours. They outlive it, so that an interrupted sweep still finds it.
	ProvenBy []Key

	// Creator marks a machine, which needs the rest and may make more while it
	// lives. Other items wait until all machines are gone and the cloud has been
	// listed again, except those that have to go before a machine can.
	Creator bool
	// Early marks a slow deletion that may start once the cloud has agreed to
	// delete every machine. DNS, identities and storage are never Early.
	Early bool
	// Data marks people's data, which stays unless the Policy lets it go. What
	// its Before names stays with it. Foreign data does only that, unreported.
	Data *Data

	// Remove makes one attempt and may be called again. It returns nil only
	// once the item is gone, and Pending while the cloud is still working. If
	// Remove is nil, the item is reported, and holds back what depends on it.
	Remove func(ctx context.Context) error
	// Obstacle says why Remove is nil. The default is that the kind is unknown.
	Obstacle string
	// Foreign marks someone else's resource, listed only because it is in the
	// way. Its Remove, if any, must do no more than watch it go.
	Foreign bool
}

// Key returns the name by which other items refer to this one.
func (i Item) Key() Key { return Key{i.Kind, i.ID} }

func (i Item) obstacle() string {
	return cmp.Or(i.Obstacle, "this kind of resource is unknown to provisioner; delete it by hand")
}

// Scope is how far a listing looks.
type Scope int

// The scopes.
const (
	// Quick makes calls in proportion to the cluster's size. It may miss what only
	// a scan of the account finds, and does not report that as unseen.
	Quick Scope = iota
	// Full finds all that a destroy acts on, and what would stop one.
	Full
)

// Listing is what a cloud holds of a cluster at one moment.
type Listing struct {
	Machines []model.Machine
	Items    []Item
	// Unseen names each kind that the cloud would not list.
	Unseen []model.Unseen
}

func compareResources(a, b model.Resource) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID))
}

func label(r model.Resource) string {
	if r.Name == "" || r.Name == r.ID {
		return r.Kind + " " + r.ID
	}
	return fmt.Sprintf("%s %s (%s)", r.Kind, r.ID, r.Name)
}

// Verdict is what an error from the cloud means for a sweep.
type Verdict int

// The verdicts.
const (
	// Permanent errors, such as a denial, are reported and not retried.
	Permanent Verdict = iota
	// Gone means that the resource does not exist, which is success.
	Gone
	// Retry is for a resource in use and for a fault that may pass.
	Retry
)

type pendingError struct{ observation string }

func (e *pendingError) Error() string { return e.observation }

// IsPending reports whether the error says that a deletion is under way.
func IsPending(err error) bool {
	_, ok := errors.AsType[*pendingError](err)
	return ok
}

// Pending is what Remove returns while a deletion is under way. The observation
// is shown to the user, as in "still shutting-down".
func Pending(observation string) error { return &pendingError{observation} }

const mostWaitingNamed = 12

// Blocker is a resource that did not go, for a reason of its own.
type Blocker struct {
	Resource model.Resource
	Err      error
}

// Error is the result of a sweep that left something behind.
type Error struct {
	// Cause is the context's or the listing's error, if one ended the sweep.
	Cause    error
	Blockers []Blocker
	// Waiting were not touched, because something else had to go first.
	Waiting []model.Resource
	// Untouched means that the cloud refused every deletion that was asked for.
	Untouched bool
}

func (e *Error) Error() string {
	text := lo.Ternary(e.Untouched, "nothing was removed", "not everything was removed")
	if e.Cause != nil {
		text += ": " + e.Cause.Error()
	}
	for _, b := range e.Blockers {
		text += fmt.Sprintf("\n  %s: %v", label(b.Resource), b.Err)
	}
	names := lo.Map(e.Waiting, func(r model.Resource, _ int) string { return label(r) })
	if more := len(names) - mostWaitingNamed; more > 0 {
		names = append(names[:mostWaitingNamed], fmt.Sprintf("and %d more", more))
	}
	if len(names) > 0 {
		text += "\n  still waiting their turn: " + strings.Join(names, ", ")
	}
	return text
}

// Unwrap returns the cause and each blocker's error.
func (e *Error) Unwrap() []error {
	return append(lo.Compact([]error{e.Cause}), lo.Map(e.Blockers, func(b Blocker, _ int) error { return b.Err })...)
}
