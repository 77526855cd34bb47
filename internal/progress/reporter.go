package progress

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"provisioner/internal/redact"
)

// JSONVersion is the format version of every event and result.
const JSONVersion = 1

// Style is how progress is shown.
type Style int

// The styles: plain lines, one JSON object a line, or a view that is redrawn.
const (
	Plain Style = iota
	JSON
	Live
)

// Options configure a Reporter.
type Options struct {
	Out     io.Writer
	Style   Style
	Level   slog.Level
	Secrets *redact.Set
	// Size and Color matter to the Live style only.
	Size  func() (columns, rows int)
	Color bool
}

// Reporter shows records and copies them to a log. It is the one place that
// progress leaves the program through, so it is where secrets are taken out.
type Reporter struct {
	options Options

	mu      sync.Mutex
	live    *liveView
	logFile io.Writer
	// announced is when a running transfer was last put on a line of its own.
	announced map[string]time.Time
}

// Off a terminal, a transfer gets a line this often.
const transferLineInterval = 10 * time.Second

// NewReporter returns a Reporter, which must be closed.
func NewReporter(options Options) *Reporter {
	r := &Reporter{options: options, announced: map[string]time.Time{}}
	if options.Style == Live {
		r.live = startLiveView(options)
	}
	return r
}

// Logger returns a logger that reports here.
func (r *Reporter) Logger() *slog.Logger { return slog.New(handler{reporter: r}) }

// CopyTo sends every later record, whatever its level, to a log as well.
func (r *Reporter) CopyTo(logFile io.Writer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logFile = logFile
}

// Close takes the live view off the screen. Later records become plain lines.
func (r *Reporter) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live != nil {
		r.live.stop()
		r.live = nil
	}
}

// event is a record with its secrets removed.
type event struct {
	time    time.Time
	level   slog.Level
	message string
	fields  []slog.Attr
}

func (e event) field(key string) slog.Value {
	if i := slices.IndexFunc(e.fields, func(a slog.Attr) bool { return a.Key == key }); i >= 0 {
		return e.fields[i].Value
	}
	return slog.StringValue("")
}

func (e event) get(key string) string { return e.field(key).String() }

// text is the event for a person. The message of a typed event says it all.
func (e event) text() string {
	text := e.message
	switch e.get(eventKey) {
	case "":
		for _, a := range e.fields {
			text += fmt.Sprintf(" %s=%q", a.Key, a.Value.String())
		}
	case eventTransfer:
		if e.get("state") != "started" {
			text += ": " + e.amount()
		}
	}
	return Printable(text)
}

func (e event) amount() string {
	done, total := e.field("done").Int64(), e.field("total").Int64()
	format := func(n int64) string { return fmt.Sprint(n) }
	unit := e.get("unit")
	if unit == "bytes" {
		format, unit = func(n int64) string { return fmt.Sprintf("%.1f", float64(n)/(1<<20)) }, "MiB"
	}
	if total > 0 {
		return format(done) + "/" + format(total) + " " + unit
	}
	return format(done) + " " + unit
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

func (e event) json() []byte {
	object := map[string]any{eventKey: "message"}
	for _, a := range e.fields {
		object[a.Key] = a.Value.Any()
	}
	object["version"], object["time"] = JSONVersion, e.time.UTC()
	object["level"], object["message"] = strings.ToLower(e.level.String()), e.message
	line, _ := json.Marshal(object) // handler.clean leaves only strings, numbers and booleans
	return append(line, '\n')
}

// Progress is a courtesy: a closed pipe or a full disk must not end the run.
func (r *Reporter) report(e event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live != nil {
		r.live.show(e)
	}
	if e.get(eventKey) == eventTransfer {
		name := e.get("name")
		if e.get("state") == "running" && e.time.Sub(r.announced[name]) < transferLineInterval {
			return
		}
		r.announced[name], e.level = e.time, slog.LevelInfo
	}
	if r.logFile != nil {
		_, _ = fmt.Fprintf(r.logFile, "time=%q level=%s msg=%q\n",
			e.time.UTC().Format(time.RFC3339Nano), strings.ToLower(e.level.String()), e.text())
	}
	switch {
	case r.live != nil || e.level < r.options.Level:
	case r.options.Style == JSON:
		_, _ = r.options.Out.Write(e.json())
	default:
		_, _ = fmt.Fprintf(r.options.Out, "%s %-5s %s\n", e.time.Format(time.TimeOnly), e.level, e.text())
	}
}

type handler struct {
	reporter *Reporter
	fields   []slog.Attr
}

func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) WithGroup(string) slog.Handler { return h }

func (h handler) WithAttrs(fields []slog.Attr) slog.Handler {
	h.fields = slices.Concat(h.fields, fields)
	return h
}

func (h handler) Handle(_ context.Context, record slog.Record) error {
	e := event{time: record.Time, level: record.Level, message: h.reporter.options.Secrets.String(record.Message)}
	add := func(a slog.Attr) bool {
		e.fields = append(e.fields, h.clean(a))
		return true
	}
	for _, a := range h.fields {
		add(a)
	}
	record.Attrs(add)
	h.reporter.report(e)
	return nil
}

// isEventWord spares the words that scripts branch on, should a secret equal
// one. Anything else that a library logs under these keys is cleaned.
func isEventWord(key string, value slog.Value) bool {
	return (key == eventKey || key == "state") && value.Kind() == slog.KindString && slices.Contains(eventWords, value.String())
}

func (h handler) clean(a slog.Attr) slog.Attr {
	switch value := a.Value.Resolve(); {
	case value.Kind() == slog.KindBool, value.Kind() == slog.KindInt64, value.Kind() == slog.KindFloat64,
		isEventWord(a.Key, value):
		return slog.Attr{Key: a.Key, Value: value}
	default:
		return slog.String(a.Key, h.reporter.options.Secrets.String(value.String()))
	}
}
