package gather

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"

	"provisioner/internal/diagnosis"
	"provisioner/internal/redact"
)

const maxFile = 1 << 30

var errTooLarge = fmt.Errorf("it is larger than the limit of %d GiB", maxFile>>30)

// withheldFile lists the files that were left out for the sake of secrets.
const withheldFile = "withheld.txt"

// Gap is something that a bundle lacks.
type Gap struct {
	What   string `json:"what"`
	Reason string `json:"reason"`
}

// bundle is an archive that sources write to side by side. Nothing gets into it
// but through scrub.
type bundle struct {
	root    string
	scratch string
	secrets *redact.Set

	mu       sync.Mutex
	zipped   *gzip.Writer
	archive  *tar.Writer
	names    map[string]bool
	gaps     []Gap
	withheld []string
	// broken is a failure to write the archive itself.
	broken error
}

func newBundle(to io.Writer, root, scratch string, secrets *redact.Set) *bundle {
	zipped := gzip.NewWriter(to)
	return &bundle{root: root, scratch: scratch, secrets: secrets, zipped: zipped, archive: tar.NewWriter(zipped), names: map[string]bool{}}
}

// add stores a file whole or not at all. The first of a name stays.
func (b *bundle) add(m diagnosis.Member) error {
	if b.has(m.Name) {
		return nil
	}
	// A tar header needs the size, which scrubbing changes.
	scrubbed, err := os.CreateTemp(b.scratch, "gather-")
	if err != nil {
		return err
	}
	defer scrubbed.Close()
	if err := os.Remove(scrubbed.Name()); err != nil {
		return err
	}
	err = scrub(scrubbed, m.Content, m.Name, b.secrets)

	b.mu.Lock()
	defer b.mu.Unlock()
	if errors.Is(err, errSecret) || errors.Is(err, errArchive) {
		b.withheld = append(b.withheld, m.Name+" was left out, as "+err.Error())
		return nil
	}
	if err != nil {
		return err
	}
	if b.broken == nil {
		b.names[m.Name], b.broken = true, b.store(m, scrubbed)
	}
	return b.broken
}

func (b *bundle) store(m diagnosis.Member, content *os.File) error {
	size, err := content.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: b.root + "/" + b.secrets.String(m.Name), Mode: 0o600, Size: size, ModTime: m.Modified.Truncate(time.Second)}
	if err := b.archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(b.archive, io.NewSectionReader(content, 0, size))
	return err
}

func (b *bundle) has(name string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.names[name]
}

func (b *bundle) addText(name, text string) error {
	return b.add(diagnosis.Member{Name: name, Modified: time.Now(), Content: strings.NewReader(text)})
}

func (b *bundle) addLines(name string, lines []string) error {
	return b.addText(name, strings.Join(append(slices.Clone(lines), ""), "\n"))
}

// note records that something could not be had, if err says so.
func (b *bundle) note(what string, err error) {
	if err == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.gaps = append(b.gaps, Gap{diagnosis.Printable(what, b.secrets), diagnosis.Printable(err.Error(), b.secrets)})
}

// missing returns a line for each gap, once every source has ended.
func (b *bundle) missing() []string {
	return lo.Map(b.gaps, func(gap Gap, _ int) string { return gap.What + ": " + gap.Reason })
}

// close adds the lists of what is not there, once every source has ended.
func (b *bundle) close() error {
	slices.SortFunc(b.gaps, func(x, y Gap) int { return strings.Compare(x.What, y.What) })
	slices.Sort(b.withheld)
	if err := b.addLines(diagnosis.MissingFile, b.missing()); err != nil {
		return err
	}
	return errors.Join(b.addLines(withheldFile, b.withheld), b.archive.Close(), b.zipped.Close())
}
