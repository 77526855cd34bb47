package progress

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
	"unicode"

	"provisioner/internal/redact"
)

// JSONVersion is the format version of every event and result.
const JSONVersion = 1

// Event is one piece of progress, with its secrets removed.
type Event struct {
	Time    time.Time
	Level   slog.Level
	Message string
	Type    EventType

	// Name and State are those of a stage, resource, wait or transfer.
	Name, State string
	// Took is the length of a stage that has ended.
	Took time.Duration
	// Kind is a resource's.
	Kind string
	// Observation is what a wait sees now.
	Observation string
	// Done and Total count a transfer in its Unit. A diagnosis has a systemd
	// unit in that field.
	Done, Total int64
	Unit        string
	// Cause, Subject, Stage and Bundle are those of a diagnosis.
	Cause, Subject, Stage, Bundle string

	fields []slog.Attr
}

// String is the event for a person.
func (e Event) String() string {
	text := e.Message
	switch {
	case e.Type == EventMessage:
		for _, a := range e.fields {
			text += fmt.Sprintf(" %s=%q", a.Key, a.Value.String())
		}
	case e.Type == EventTransfer && e.State != "started":
		text += ": " + e.amount()
	}
	return Printable(text)
}

func (e Event) amount() string {
	format, unit := func(n int64) string { return fmt.Sprint(n) }, e.Unit
	if unit == "bytes" {
		format, unit = func(n int64) string { return fmt.Sprintf("%.1f", float64(n)/(1<<20)) }, "MiB"
	}
	if e.Total > 0 {
		return format(e.Done) + "/" + format(e.Total) + " " + unit
	}
	return format(e.Done) + " " + unit
}

// Printable drops control characters, with which text from a machine or a cloud
// could redraw the terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

func (e Event) json() []byte {
	object := map[string]any{}
	for _, a := range e.fields {
		object[a.Key] = a.Value.Any()
	}
	object[eventKey], object["version"], object["time"] = e.Type, JSONVersion, e.Time.UTC()
	object["level"], object["message"] = strings.ToLower(e.Level.String()), e.Message
	line, _ := json.Marshal(object) // handler.clean leaves only strings, numbers and booleans
	return append(line, '\n')
}

// NewLogger returns a logger that turns each record into an event. All progress
// leaves through one, so this is where secrets are taken out.
func NewLogger(secrets *redact.Set, report func(Event)) *slog.Logger {
	return slog.New(handler{secrets: secrets, report: report})
}

type handler struct {
	secrets *redact.Set
	report  func(Event)
	fields  []slog.Attr
}

func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) WithGroup(string) slog.Handler { return h }

func (h handler) WithAttrs(fields []slog.Attr) slog.Handler {
	h.fields = slices.Concat(h.fields, fields)
	return h
}

func (h handler) Handle(_ context.Context, record slog.Record) error {
	e := Event{Time: record.Time, Level: record.Level, Message: h.secrets.String(record.Message), Type: EventMessage}
	texts := map[string]*string{
		eventKey: (*string)(&e.Type), "name": &e.Name, "state": &e.State, "kind": &e.Kind, "observation": &e.Observation,
		"unit": &e.Unit, "cause": &e.Cause, "subject": &e.Subject, "stage": &e.Stage, "bundle": &e.Bundle,
	}
	for _, a := range slices.AppendSeq(slices.Clone(h.fields), record.Attrs) {
		a = h.clean(a)
		e.fields = append(e.fields, a)
		switch value := a.Value; {
		case texts[a.Key] != nil:
			*texts[a.Key] = value.String()
		case a.Key == "seconds" && value.Kind() == slog.KindFloat64:
			e.Took = time.Duration(value.Float64() * float64(time.Second))
		case a.Key == "done" && value.Kind() == slog.KindInt64:
			e.Done = value.Int64()
		case a.Key == "total" && value.Kind() == slog.KindInt64:
			e.Total = value.Int64()
		}
	}
	h.report(e)
	return nil
}

// clean spares the words that scripts branch on, should a secret equal one.
// Anything else that a library logs under their keys is cleaned.
func (h handler) clean(a slog.Attr) slog.Attr {
	switch value := a.Value.Resolve(); {
	case value.Kind() == slog.KindBool, value.Kind() == slog.KindInt64, value.Kind() == slog.KindFloat64:
		return slog.Attr{Key: a.Key, Value: value}
	case (a.Key == eventKey || a.Key == "state") && slices.Contains(eventWords, value.String()):
		return slog.String(a.Key, value.String())
	default:
		return slog.String(a.Key, h.secrets.String(value.String()))
	}
}
