package progress

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"
)

// Style is how progress is shown.
type Style int

// The styles: plain lines, one JSON object a line, a view that is redrawn, and
// the lines of a log file.
const (
	Plain Style = iota
	JSON
	Live
	LogFile
)

// Options configure a Reporter.
type Options struct {
	Out   io.Writer
	Style Style
	Level slog.Level
	// Size and Color matter to the Live style only.
	Size  func() (columns, rows int)
	Color bool
}

// Reporter shows events.
type Reporter struct {
	options Options

	mu   sync.Mutex
	live *liveView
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

// Close takes the live view off the screen. Later events become plain lines.
func (r *Reporter) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live != nil {
		r.live.stop()
		r.live = nil
	}
}

// Report shows one event. A closed pipe or a full disk must not end the run.
func (r *Reporter) Report(e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live != nil {
		r.live.show(e)
		return
	}
	if e.Type == EventTransfer {
		if e.State == "running" && e.Time.Sub(r.announced[e.Name]) < transferLineInterval {
			return
		}
		r.announced[e.Name], e.Level = e.Time, slog.LevelInfo
	}
	switch out := r.options.Out; {
	case e.Level < r.options.Level:
	case r.options.Style == JSON:
		_, _ = out.Write(e.json())
	case r.options.Style == LogFile:
		fmt.Fprintf(out, "time=%q level=%s msg=%q\n", e.Time.UTC().Format(time.RFC3339Nano), strings.ToLower(e.Level.String()), e)
	default:
		fmt.Fprintf(out, "%s %-5s %s\n", e.Time.Format(time.TimeOnly), e.Level, e)
	}
}
