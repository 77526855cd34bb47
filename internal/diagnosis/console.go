package diagnosis

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
)

const (
	// Ignition's first requests fail while the network comes up.
	fetchPatience = 30 * time.Second
	fetchAttempts = 10
	// Control-plane machines boot first and retry until the bootstrap machine
	// serves their config. They are overdue this long after it set the server
	// up or, where that is not known, after this much retrying.
	configServerPatience = 5 * time.Minute
	masterPatience       = 15 * time.Minute
)

var (
	consoleUptime   = regexp.MustCompile(`^\[ *(\d+\.\d+)\]`)
	ignitionAttempt = regexp.MustCompile(`ignition\[\d+\]: .*GET \S+: attempt #(\d+)`)
	ignitionError   = regexp.MustCompile(`ignition\[\d+\]: .*(?:GET error: |GET result: |failed to fetch config)`)
	ignitionFatal   = regexp.MustCompile(`ignition\[\d+\]: .*Ignition failed`)
	ignitionFetched = regexp.MustCompile(`ignition\[\d+\]: .*(?:fetch passed|fetch complete)|Ignition: user-provided config was applied`)
)

// ignition is where Ignition stands at the end of a machine's console.
type ignition struct {
	machine, source string
	fetched, fatal  bool
	// request is the latest request, and errors what came of it.
	request  string
	errors   []string
	attempts int
	// failing is how long its requests have been failing.
	failing time.Duration
}

func readConsole(machine string, console excerpt) ignition {
	fresh := ignition{machine: machine, source: console.source}
	state, since := fresh, time.Duration(0)
	for _, line := range lines(console.text) {
		uptime, _ := time.ParseDuration(capture(consoleUptime, line) + "s") // Zero without a stamp.
		switch {
		case !strings.Contains(line, "gnition"):
		case ignitionFetched.MatchString(line):
			state = fresh
			state.fetched = true
		case strings.Contains(line, "GET result: OK"):
			state = fresh
		case ignitionAttempt.MatchString(line):
			if state.request == "" {
				since = uptime
			}
			state.request, state.fetched = line, false
			state.attempts, _ = strconv.Atoi(capture(ignitionAttempt, line))
		case ignitionFatal.MatchString(line):
			state.errors, state.fatal = append(lastLines(state.errors, 2), line), true
		case ignitionError.MatchString(line):
			if strings.Contains(line, "GET ") {
				state.errors = nil
			}
			state.errors, state.failing = append(lastLines(state.errors, 2), line), max(state.failing, uptime-since)
		}
	}
	return state
}

func (i ignition) failure(where place) *failure {
	f := &failure{place: where, Finding: Finding{
		Machines: []string{i.machine}, Source: i.source, Attempts: i.attempts,
		Failure: "Ignition cannot fetch the config of " + i.machine,
	}}
	if i.fatal {
		f.Failure = "Ignition failed on " + i.machine
	}
	f.explain(i.source, i.errors, causes)
	f.Evidence = lo.Compact(append([]string{i.request}, i.errors...))
	return f
}

// ignitions returns the bootstrap machine's Ignition, and the control plane's.
func (l *Logs) ignitions() (bootstrap ignition, masters []ignition) {
	for _, machine := range slices.Sorted(maps.Keys(l.consoles)) {
		if state := readConsole(machine, l.consoles[machine]); strings.HasSuffix(machine, "-bootstrap") {
			bootstrap = state
		} else {
			masters = append(masters, state)
		}
	}
	return bootstrap, masters
}

func (l *Logs) ignitionProgress() string {
	switch bootstrap, _ := l.ignitions(); {
	case bootstrap.fatal:
		return "Ignition failed"
	case bootstrap.fetched:
		return "Ignition has fetched the config"
	case bootstrap.request != "":
		return "Ignition is fetching the config"
	}
	return ""
}

func (l *Logs) bootstrapIgnitionFailure() *failure {
	i, _ := l.ignitions()
	stuck := len(i.errors) > 0 && (i.failing >= fetchPatience || i.attempts >= fetchAttempts)
	// A console can lag by minutes. Service records prove that it does.
	if len(l.units) > 0 || !i.fatal && !stuck {
		return nil
	}
	return i.failure(inBootstrapIgnition)
}

// mastersFailure returns the control-plane machines that lack their config, as
// one failure. Unless overdue, they are only waiting.
func (l *Logs) mastersFailure() (f *failure, overdue bool) {
	var due time.Time
	if bootkube := l.units["bootkube"]; bootkube != nil {
		if !bootkube.running() && bootkube.failure() == nil {
			return nil, false // It cannot finish without the control plane, so the consoles lag.
		}
		if !bootkube.configServerSince.IsZero() {
			due = bootkube.configServerSince.Add(configServerPatience)
			overdue = bootkube.seen.After(due)
		}
	}
	_, masters := l.ignitions()
	waiting := lo.Filter(masters, func(i ignition, _ int) bool { return len(i.errors) > 0 })
	if len(waiting) == 0 {
		if slices.ContainsFunc(masters, func(i ignition) bool { return i.fetched }) {
			return nil, false
		}
		return l.mastersNeverAsked(due), overdue
	}
	first := waiting[0]
	f = first.failure(inMasterIgnition)
	for _, other := range waiting[1:] {
		f.Machines = append(f.Machines, other.machine)
		f.Failure += ", " + other.machine
	}
	f.Since = due
	// Waiting for the server explains neither of these.
	f.independent = first.fatal || strings.Contains(strings.Join(first.errors, ""), "x509: ")
	return f, overdue || f.independent || len(l.units) == 0 && first.failing >= masterPatience
}

// mastersNeverAsked serves bundles without consoles: the config server has had
// no request, and the control plane has no sshd, which starts after Ignition.
func (l *Logs) mastersNeverAsked(due time.Time) *failure {
	log := lines(l.gatherLog.text)
	at := lastIndex(log, sshUnreachable)
	if l.configServerLog == "" || l.masterConfigured || at < 0 {
		return nil
	}
	f := &failure{place: inMasterIgnition, Finding: Finding{
		Failure: "no control-plane machine has asked for its config, by " + l.configServerLog,
		Since:   due, Source: l.gatherLog.source, Evidence: []string{log[at]},
	}}
	f.explain(f.Source, f.Evidence, causes)
	return f
}
