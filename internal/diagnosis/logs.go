// Package diagnosis names the cause of a failed bootstrap from its logs.
//
// Logs collects the evidence, from a bundle or from a running machine, and
// Diagnose matches it against the table in causes.go.
package diagnosis

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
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
func (l *Logs) Add(m Member) (err error) {
	if l.units == nil {
		l.units, l.journals, l.consoles = map[string]*unit{}, map[string]excerpt{}, map[string]excerpt{}
	}
	l.recognised = l.recognised || bundleMember.MatchString(m.Name)
	if masterFileMember.MatchString(m.Name) {
		l.masterConfigured = true
	} else if name := capture(recordsMember, m.Name); name != "" {
		err = l.addRecords(name, m)
	} else if name := capture(journalMember, m.Name); name != "" {
		l.journals[name], err = l.keep(m)
	} else if name := capture(consoleMember, m.Name); name != "" {
		l.consoles[name], err = l.keep(m)
	} else if configLogMember.MatchString(m.Name) {
		l.addConfigServerLog(m)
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
	if u, err := readRecords(name, m); err == nil {
		l.units[name] = u
	} else {
		// If the archive itself is at fault, its next read says so.
		l.unreadable = append(l.unreadable, fmt.Sprintf("%s is unreadable: %.200s", sourceName(m.Name), err))
	}
	return nil
}

func (l *Logs) keep(m Member) (excerpt, error) {
	if err := l.count(); err != nil {
		return excerpt{}, err
	}
	tail := &redact.Tail{Size: tailSize}
	if _, err := io.Copy(tail, m.Content); err != nil {
		return excerpt{}, err
	}
	return excerpt{sourceName(m.Name), tail.String()}, nil
}

// addConfigServerLog reads all of the log, since health checks soon bury the
// few requests that matter. If the archive is at fault, its next read says so.
func (l *Logs) addConfigServerLog(m Member) {
	l.configServerLog = sourceName(m.Name)
	for lines := bufio.NewReader(m.Content); !l.masterConfigured; {
		line, err := lines.ReadSlice('\n')
		l.masterConfigured = bytes.Contains(line, []byte("Pool master requested"))
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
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
	runes := []rune(strings.TrimSpace(strings.Map(func(r rune) rune { return lo.Ternary(unicode.IsPrint(r), r, ' ') }, text)))
	if len(runes) > longest {
		// A chain of wrapped errors ends with its reason.
		return string(runes[:longest/2]) + " ... " + string(runes[len(runes)-longest/2:])
	}
	return string(runes)
}

// The limits of a bundle. Real ones unpack to tens of megabytes in a few
// thousand members.
const (
	maxUnpacked = 8 << 30
	maxMembers  = 200_000
	maxName     = 1024
)

var errTooLarge = fmt.Errorf("it unpacks to more than the limit of %d GiB", maxUnpacked>>30)

// Member is a file of a log bundle.
type Member struct {
	// Name is slash-separated, and stays below the folder it is unpacked in.
	Name     string
	Modified time.Time
	Content  io.Reader
}

// Analyze diagnoses a log bundle, ours or openshift-install's, in one pass.
func Analyze(ctx context.Context, bundle io.Reader, secrets *redact.Set) (*Report, error) {
	var logs Logs
	if err := Walk(ctx, bundle, logs.Add); err != nil {
		return nil, err
	}
	if !logs.recognised {
		return nil, errors.New("it is not a log bundle: it has no bootstrap, serial or clusterapi folder")
	}
	return logs.Diagnose(secrets), nil
}

// Walk visits the regular files of a gzipped tar archive that may be hostile.
func Walk(ctx context.Context, archive io.Reader, visit func(Member) error) error {
	unzipped, err := gzip.NewReader(archive)
	if errors.Is(err, gzip.ErrHeader) {
		return errors.New("it is not compressed with gzip; if a download unpacked it, compress it again")
	}
	if err != nil {
		return describeDamage(err)
	}
	return describeDamage(walkTar(LimitReader(ctx, unzipped, maxUnpacked, errTooLarge), visit))
}

func walkTar(stream io.Reader, visit func(Member) error) error {
	archive := tar.NewReader(stream)
	// Declared sizes give a quick refusal, and count a sparse file's holes.
	var declared int64
	for range maxMembers + 1 {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			_, err = io.Copy(io.Discard, stream) // The checksum comes last.
			return err
		case err != nil:
			return err
		case header.Size > maxUnpacked-declared:
			return errTooLarge
		}
		declared += max(header.Size, 0)
		if header.Typeflag != tar.TypeReg {
			continue
		}
		if len(header.Name) > maxName || !filepath.IsLocal(header.Name) {
			return fmt.Errorf("it has a member with the unsafe name %.80q", header.Name)
		}
		if err := visit(Member{strings.Clone(path.Clean(header.Name)), header.ModTime, archive}); err != nil {
			return err
		}
	}
	return fmt.Errorf("it has more than the limit of %d members", maxMembers)
}

func describeDamage(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return errors.New("it is truncated; copy or gather it again")
	case errors.Is(err, tar.ErrHeader), errors.Is(err, gzip.ErrHeader), errors.Is(err, gzip.ErrChecksum):
		return fmt.Errorf("it is damaged or not a tar archive: %w", err)
	}
	return err
}

// LimitReader fails with tooLarge where io.LimitReader would pretend that the
// file ends. It also ends with its context.
func LimitReader(ctx context.Context, from io.Reader, limit int64, tooLarge error) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if limit < 0 {
			return 0, tooLarge
		}
		n, err := from.Read(p)
		limit -= int64(n)
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
