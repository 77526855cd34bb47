// Package progress turns log records into what a person or a script watches.
//
// Everything travels as a slog record, so that no package needs more than a
// logger. The attribute "event" tells the kinds apart.
package progress

import (
	"fmt"
	"log/slog"
	"sync"
	"time"
)

const eventKey = "event"

// EventType says which fields of an Event are set.
type EventType string

// The values of the event attribute. A record without one is a plain message.
const (
	EventMessage   EventType = "message"
	EventStage     EventType = "stage"
	EventResource  EventType = "resource"
	EventWait      EventType = "wait"
	EventTransfer  EventType = "transfer"
	EventDiagnosis EventType = "diagnosis"
)

// eventWords are all the values of the attributes event and state.
var eventWords = []string{
	string(EventStage), string(EventResource), string(EventWait), string(EventTransfer), string(EventDiagnosis),
	"started", "succeeded", "interrupted", "skipped", "observed", "running", "ended",
	string(Creating), string(Created), string(Adopted), string(Deleting), string(Deleted), string(Failed),
}

// Stage reports that a stage of the runner has started, or how it ended.
func Stage(log *slog.Logger, name, outcome string, took time.Duration) {
	message := name + ": " + outcome
	if took > 0 {
		message += " after " + Duration(took)
	}
	log.Info(message, eventKey, EventStage, "name", name, "state", outcome, "seconds", took.Seconds())
}

// Duration formats a time span no finer than a person cares for.
func Duration(d time.Duration) string {
	if d < 10*time.Second {
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return d.Round(time.Second).String()
}

// State is where a resource is in its life.
type State string

// The states of resources.
const (
	Creating State = "creating"
	Created  State = "created"
	Adopted  State = "adopted"
	Deleting State = "deleting"
	Deleted  State = "deleted"
	Failed   State = "failed"
)

// Resource reports that a resource has reached a state.
func Resource(log *slog.Logger, kind, name string, state State) {
	log.Info(kind+" "+name+": "+string(state), eventKey, EventResource, "kind", kind, "name", name, "state", string(state))
}

// Wait is a named wait. It reports an observation only when that changes.
type Wait struct {
	log  *slog.Logger
	name string

	mu   sync.Mutex
	last string
}

// StartWait reports that a wait has begun. The name follows "waiting for".
func StartWait(log *slog.Logger, name string) *Wait {
	log.Info("waiting for "+name, eventKey, EventWait, "name", name, "state", "started")
	return &Wait{log: log, name: name}
}

// Observe reports what the wait sees now.
func (w *Wait) Observe(observation string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if observation != w.last {
		w.last = observation
		w.log.Info("waiting for "+w.name+": "+observation,
			eventKey, EventWait, "name", w.name, "state", "observed", "observation", observation)
	}
}

// Last returns the latest observation, for the error at a deadline.
func (w *Wait) Last() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last
}

// End reports that the wait is over, for better or worse.
func (w *Wait) End() {
	w.log.Debug("no longer waiting for "+w.name, eventKey, EventWait, "name", w.name, "state", "ended")
}

const transferReportInterval = 250 * time.Millisecond

// Transfer is a download, upload or build. As an io.Writer it counts bytes.
type Transfer struct {
	log        *slog.Logger
	name, unit string
	total      int64

	mu       sync.Mutex
	done     int64
	reported time.Time
}

// StartTransfer begins a transfer of total units, such as "bytes" or
// "packages". A total of zero or less is unknown.
func StartTransfer(log *slog.Logger, name, unit string, total int64) *Transfer {
	t := &Transfer{log: log, name: name, unit: unit, total: max(total, 0)}
	log.Info(name, t.attributes("started")...)
	return t
}

// Add counts n more units.
func (t *Transfer) Add(n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done += n
	if time.Since(t.reported) >= transferReportInterval {
		t.reported = time.Now()
		t.log.Debug(t.name, t.attributes("running")...)
	}
}

func (t *Transfer) Write(p []byte) (int, error) {
	t.Add(int64(len(p)))
	return len(p), nil
}

// Fill counts what is left as done, for work that turned out not to be needed.
func (t *Transfer) Fill() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done = max(t.done, t.total)
}

// End reports that the transfer is over, for better or worse.
func (t *Transfer) End() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.log.Debug(t.name, t.attributes("ended")...)
}

func (t *Transfer) attributes(state string) []any {
	return []any{eventKey, EventTransfer, "name", t.name, "state", state, "unit", t.unit, "done", t.done, "total", t.total}
}
