// Package diagnosis names the cause of a failed bootstrap from its logs.
//
// Logs collects the evidence, from a bundle or from a running machine, and
// Diagnose matches it against the table in causes.go.
package diagnosis

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/samber/lo"

	"provisioner/internal/redact"
)

// MissingFile lists, one a line, what a bundle of ours lacks and why.
const MissingFile = "missing.txt"

// What went wrong stands at the end of a log, so only that is kept. Together
// these bound the memory that any bundle can take.
const (
	tailSize = 64 << 10
	maxKept  = 160
)

var (
	bundleMember     = regexp.MustCompile(`(?:^|/)(?:(?:bootstrap|serial|clusterapi)/|gather\.log$|missing\.txt$)`)
	recordsMember    = regexp.MustCompile(`(?:^|/)bootstrap/services/([^/]+)\.json$`)
	journalMember    = regexp.MustCompile(`(?:(?:^|/)bootstrap/journals/([^/]+)|^(?:[^/]+/)?unit-status/([^/]+)\.service)\.log$`)
	consoleMember    = regexp.MustCompile(`(?:^|/)([^/]+-(?:bootstrap|master-(?:\w{5}-)?\d+))-serial\.log$`)
	configLogMember  = regexp.MustCompile(`(?:^|/)bootstrap/containers/machine-config-server-[^/]+\.log$`)
	masterFileMember = regexp.MustCompile(`(?:^|/)control-plane/[^/]+/.`)
	topLevelMember   = regexp.MustCompile(`^(?:[^/]+/)?(gather\.log|missing\.txt)$`)
)

// Logs is the evidence about one bootstrap. The zero value is empty.
type Logs struct {
	recognised bool
	kept       int

	units     map[string]*unit
	journals  map[string]excerpt // by unit
	consoles  map[string]excerpt // by machine
	gatherLog excerpt
	missing   excerpt
	// unreadable says which service records were set aside, and why.
	unreadable []string

	// configServerLog names the machine config server's log, if there is one.
	configServerLog string
	// masterConfigured is whether any control-plane machine got its config.
	masterConfigured bool
}

// excerpt is the end of a file.
type excerpt struct{ source, text string }

// Add reads a file, named as in a bundle. It passes over what it has no use for.
func (l *Logs) Add(m Member) error {
	if l.units == nil {
		l.units, l.journals, l.consoles = map[string]*unit{}, map[string]excerpt{}, map[string]excerpt{}
	}
	l.recognised = l.recognised || bundleMember.MatchString(m.Name)
	var err error
	if masterFileMember.MatchString(m.Name) {
		l.masterConfigured = true
	} else if name := capture(recordsMember, m.Name); name != "" {
		err = l.addRecords(name, m)
	} else if name := capture(journalMember, m.Name); name != "" {
		l.journals[name], err = l.keep(m)
	} else if name := capture(consoleMember, m.Name); name != "" {
		l.consoles[name], err = l.keep(m)
	} else if configLogMember.MatchString(m.Name) {
		err = l.addConfigServerLog(m)
	} else if name := capture(topLevelMember, m.Name); name == MissingFile {
		l.missing, err = l.keep(m)
	} else if name != "" {
		l.gatherLog, err = l.keep(m)
	}
	return err
}

func (l *Logs) count() error {
	if l.kept++; l.kept > maxKept {
		return fmt.Errorf("it has more than the limit of %d service records, journals and consoles", maxKept)
	}
	return nil
}

func (l *Logs) addRecords(name string, m Member) error {
	if err := l.count(); err != nil {
		return err
	}
	u, err := readRecords(name, m)
	if err != nil {
		// If the archive itself is at fault, its next read says so.
		l.unreadable = append(l.unreadable, fmt.Sprintf("%s is unreadable: %.200s", sourceName(m.Name), err))
		return nil
	}
	l.units[name] = u
	return nil
}

func (l *Logs) keep(m Member) (excerpt, error) {
	if err := l.count(); err != nil {
		return excerpt{}, err
	}
	var tail bytes.Buffer
	for cut := false; ; {
		_, err := io.CopyN(&tail, m.Content, tailSize)
		if over := tail.Len() - tailSize; over > 0 {
			tail.Next(over)
			cut = true
		}
		if errors.Is(err, io.EOF) {
			if cut {
				// Half a line could hold half a secret, which nothing would redact.
				_, _ = tail.ReadBytes('\n')
			}
			return excerpt{sourceName(m.Name), tail.String()}, nil
		}
		if err != nil {
			return excerpt{}, err
		}
	}
}

// addConfigServerLog reads all of the log, since health checks soon bury the
// few requests that matter.
func (l *Logs) addConfigServerLog(m Member) error {
	l.configServerLog = sourceName(m.Name)
	for lines := bufio.NewReader(m.Content); ; {
		line, err := lines.ReadSlice('\n')
		if bytes.Contains(line, []byte("Pool master requested")) {
			l.masterConfigured = true
			return nil
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

// sourceName drops the bundle's own folder from a member's name.
func sourceName(name string) string {
	if root, rest, _ := strings.Cut(name, "/"); strings.HasPrefix(root, "log-bundle-") {
		return rest
	}
	return name
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
}

// lastLines copies, so that a few lines do not keep a long list alive.
func lastLines(all []string, n int) []string { return slices.Clone(all[max(len(all)-n, 0):]) }

func lastIndex(all []string, pattern *regexp.Regexp) int {
	_, i, _ := lo.FindLastIndexOf(all, pattern.MatchString)
	return i
}

// capture returns the text of whichever group of a pattern matched.
func capture(pattern *regexp.Regexp, text string) string {
	if groups := pattern.FindStringSubmatch(text); groups != nil {
		return strings.Join(groups[1:], "")
	}
	return ""
}

var terminalEscape = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`)

// Printable makes text from a machine one short line, without secrets and
// without anything that a terminal would obey.
func Printable(text string, secrets *redact.Set) string {
	const longest = 1000
	text = secrets.String(redact.SignedURLs(terminalEscape.ReplaceAllString(text, "")))
	runes := []rune(strings.TrimSpace(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)))
	if len(runes) > longest {
		// A chain of wrapped errors ends with its reason.
		return string(runes[:longest/2]) + " ... " + string(runes[len(runes)-longest/2:])
	}
	return string(runes)
}
