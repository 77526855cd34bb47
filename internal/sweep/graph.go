package sweep

import (
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
)

type status int

const (
	waiting status = iota // never tried
	pending               // the cloud is deleting it
	refused               // the last attempt failed, and another may not
	failed                // will not be tried again
	gone
)

var (
	errStillListed = errors.New("it was deleted, but is still listed")
	errUnanswered  = errors.New("the cloud had not answered yet")
)

// task is an item and what has happened to it. It outlives listings, so that
// its pace of attempts does too.
type task struct {
	Item
	needs []*task
	// first marks a creator, and what has to go before one.
	first bool

	status   status
	err      error
	running  bool
	attempts int
	due      time.Time
	// reportedGone keeps a stale listing from announcing a deletion twice.
	reportedGone bool
}

func (t *task) live() bool { return t.status != gone && t.status != failed }

func (t *task) ready() bool {
	return t.live() && !slices.ContainsFunc(t.needs, func(need *task) bool { return need.status != gone })
}

// graph is the latest listing with its dependencies resolved.
type graph struct {
	// tasks has the creators and early items first, to get the free slots.
	tasks []*task
	known map[Key]*task
	// touched is set once an attempt may have had an effect.
	touched bool
}

// merge replaces the graph's content with a fresh listing, and returns the
// tasks that are no longer in it.
func (g *graph) merge(items []Item) (unlisted []*task) {
	tasks := lo.Map(lo.UniqBy(items, Item.Key), func(item Item, _ int) *task { return g.track(item) })
	listed := lo.KeyBy(tasks, (*task).Key)
	unlisted = slices.DeleteFunc(g.tasks, func(t *task) bool { return listed[t.Key()] != nil })
	first, rest := lo.FilterReject(tasks, func(t *task, _ int) bool { return t.Creator || t.Early })
	g.tasks = slices.Concat(first, rest)
	g.link()
	return unlisted
}

func (g *graph) track(item Item) *task {
	t := g.known[item.Key()]
	if t == nil || t.Remove == nil {
		t = &task{}
		g.known[item.Key()] = t
	}
	t.Item, t.needs, t.first = item, nil, false
	switch {
	case item.Remove == nil:
		t.status, t.err = failed, errors.New(item.obstacle())
	case t.status == gone:
		t.status, t.err = pending, errStillListed
	}
	return t
}

func (g *graph) link() {
	named := map[Key][]*task{}
	for _, t := range g.tasks {
		named[t.Key()] = append(named[t.Key()], t)
		named[Key{Kind: t.Kind}] = append(named[Key{Kind: t.Kind}], t)
	}
	others := func(t *task, keys []Key) []*task {
		return lo.Without(lo.FlatMap(keys, func(key Key, _ int) []*task { return named[key] }), t)
	}
	for _, t := range g.tasks {
		t.needs = append(t.needs, others(t, t.After)...)
		for _, other := range others(t, slices.Concat(t.Before, t.ProvenBy)) {
			other.needs = append(other.needs, t)
		}
	}
	for _, t := range g.tasks {
		if t.Creator {
			t.putFirst()
		}
	}
}

func (t *task) putFirst() {
	if !t.first {
		t.first = true
		for _, need := range t.needs {
			need.putFirst()
		}
	}
}

// foreseeBlocked says in each task that is bound to stay why it will.
func (g *graph) foreseeBlocked() {
	causes := map[*task]*task{}
	for _, t := range g.tasks {
		if t.Blocked = ""; t.Remove == nil {
			t.Blocked, causes[t] = t.obstacle(), t
		}
	}
	for known := 0; known < len(causes); {
		known = len(causes)
		machine := slices.IndexFunc(g.tasks, func(t *task) bool { return t.Creator && causes[t] != nil })
		for _, t := range g.tasks {
			needs := t.needs
			if machine >= 0 && !t.first {
				needs = append(slices.Clip(needs), g.tasks[machine])
			}
			if i := slices.IndexFunc(needs, func(need *task) bool { return causes[need] != nil }); i >= 0 && causes[t] == nil {
				causes[t] = causes[needs[i]]
				t.Blocked = label(causes[t].Resource) + " has to go first: " + causes[t].obstacle()
			}
		}
	}
}

func (g *graph) any(test func(*task) bool) bool { return slices.ContainsFunc(g.tasks, test) }

func (g *graph) report(cause error) *Error {
	e := &Error{Cause: cause, Untouched: !g.touched}
	for _, t := range g.tasks {
		switch {
		case t.status == gone:
		case t.err != nil:
			e.Blockers = append(e.Blockers, Blocker{t.Resource, t.err})
		default:
			e.Waiting = append(e.Waiting, t.Resource)
		}
	}
	if cause == nil && len(e.Blockers) == 0 {
		e.Cause = errors.New("these resources depend on each other in a circle")
	}
	slices.SortFunc(e.Blockers, func(a, b Blocker) int { return compareResources(a.Resource, b.Resource) })
	slices.SortFunc(e.Waiting, compareResources)
	return e
}
