package progress

import (
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"provisioner/internal/redact"
)

func terminal() (int, int) { return 80, 24 }

func TestNoStyleShowsSecretsOrControlCharacters(t *testing.T) {
	for _, style := range []Style{Plain, JSON, Live} {
		var out, logFile strings.Builder
		secrets := &redact.Set{}
		secrets.Add("canary-value")
		r := NewReporter(Options{Out: &out, Style: style, Size: terminal})
		file := NewReporter(Options{Out: &logFile, Style: LogFile, Level: slog.LevelDebug})
		log := NewLogger(secrets, func(e Event) { r.Report(e); file.Report(e) })
		log.With("outer", "canary-value").Warn("canary-value \x1b]0;title\a", "error", errors.New("canary-value"), "state", "canary-value")
		log.Debug("only for the log")
		r.Close()
		for _, text := range []string{out.String(), logFile.String()} {
			if strings.Contains(text, "canary") || strings.Contains(text, "\x1b]") || strings.Count(text, redact.Placeholder) != 4 {
				t.Errorf("style %d wrote %q", style, text)
			}
		}
		if strings.Contains(out.String(), "only for") || !strings.Contains(logFile.String(), `level=debug msg="only for the log"`) {
			t.Errorf("style %d: debug records belong in the log alone: %q, %q", style, out.String(), logFile.String())
		}
	}
}

func TestJSONEventsAreVersionedLines(t *testing.T) {
	var out strings.Builder
	log := NewLogger(nil, NewReporter(Options{Out: &out, Style: JSON}).Report)
	Stage(log, "provision", "started", 0)
	Resource(log, "vpc", "demo-vpc", Created)
	wait := StartWait(log, "the API")
	wait.Observe("refused")
	wait.Observe("refused")
	transfer := StartTransfer(log, "upload", "bytes", 10)
	transfer.Add(10)
	transfer.End()
	log.Info("two\nlines")

	var got []string
	for line := range strings.Lines(out.String()) {
		var e struct {
			Version      int
			Event, State string
		}
		if err := json.Unmarshal([]byte(line), &e); err != nil || e.Version != 1 {
			t.Fatalf("%q: %v", line, err)
		}
		got = append(got, e.Event+" "+e.State)
	}
	want := []string{"stage started", "resource created", "wait started", "wait observed", "transfer started", "transfer ended", "message "}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLiveBlockFitsTheTerminal(t *testing.T) {
	var out strings.Builder
	r := NewReporter(Options{Out: &out, Style: Live, Level: slog.LevelInfo, Size: terminal})
	log := NewLogger(nil, r.Report)
	Stage(log, "provision", "started", 0)
	StartWait(log, strings.Repeat("long ", 40)).Observe(strings.Repeat("seen\n", 40))
	StartTransfer(log, "upload", "bytes", 4<<20).Add(1 << 20)
	for i := range 40 {
		Resource(log, "subnet", strings.Repeat("x", i), Creating)
	}
	r.mu.Lock()
	lines := r.live.block(time.Now())
	r.mu.Unlock()
	Stage(log, "provision", "succeeded", time.Second)
	r.Close()

	block := strings.Join(lines, "\n")
	if len(lines) > 14 || !strings.Contains(block, "█████░░░░░░░░░░░░░░░ 1.0/4.0 MiB") || !strings.HasSuffix(block, " more") {
		t.Errorf("the block:\n%s", block)
	}
	for _, line := range lines {
		if len([]rune(line)) >= 80 || strings.Contains(line, "\n") {
			t.Errorf("too wide: %q", line)
		}
	}
	if !strings.Contains(out.String(), "✓ provision") {
		t.Errorf("without color, the stage's end should be bare text: %q", out.String())
	}
}

func TestLiveMessagesBreakBetweenWords(t *testing.T) {
	var out strings.Builder
	r := NewReporter(Options{Out: &out, Style: Live, Level: slog.LevelInfo, Size: terminal})
	text := strings.Repeat("unbroken ", 30) + "end"
	NewLogger(nil, r.Report).Info(text)
	NewLogger(nil, r.Report).Warn(text)
	r.Close()

	if got, want := strings.Fields(out.String()), strings.Fields(text+" warning: "+text); !slices.Equal(got, want) {
		t.Errorf("the words changed:\n%s", &out)
	}
	for line := range strings.Lines(out.String()) {
		if len(line) > 81 {
			t.Errorf("too wide: %q", line)
		}
	}
}

func TestEventsHaveTypedFields(t *testing.T) {
	var got []Event
	log := NewLogger(nil, func(e Event) { got = append(got, e) })
	Stage(log, "provision", "succeeded", 2*time.Second)
	Resource(log, "vpc", "demo-vpc", Created)
	StartTransfer(log, "upload", "bytes", 10).Add(4)
	if stage, vpc, upload := got[0], got[1], got[3]; stage.Type != EventStage || stage.State != "succeeded" || stage.Took != 2*time.Second ||
		vpc.Type != EventResource || vpc.Kind != "vpc" || vpc.Name != "demo-vpc" || upload.Done != 4 || upload.Total != 10 {
		t.Errorf("got %#v", got)
	}
}
