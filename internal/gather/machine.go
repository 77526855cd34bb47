package gather

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"provisioner/internal/diagnosis"
	"provisioner/internal/model"
	"provisioner/internal/panics"
	"provisioner/internal/remote"
)

const (
	gatherScript  = "/usr/local/bin/installer-gather.sh"
	recordsFolder = "/var/log/openshift"
	// A bootstrap machine has about ten units that keep records.
	maxUnits     = 40
	journalLines = 100_000
)

var (
	errNoBootstrap = errors.New("there is no bootstrap machine")

	recordsName = regexp.MustCompile(`^\w[\w.@-]*\.json$`)
	// coreUnits have journals worth reading even when they have no records.
	coreUnits = []string{"bootkube", "crio", "crio-configure", "kubelet", "node-image-pull", "release-image", "release-image-pivot"}
)

// fromBootstrap reads records and journals itself before it runs the gather
// script, which takes minutes and fails on a machine that is badly broken.
func (g *gathering) fromBootstrap(ctx context.Context, machines []model.Machine) error {
	m, found := (&model.State{Machines: machines}).BootstrapMachine()
	if !found {
		return errNoBootstrap
	}
	conn, err := g.Dialer.Dial(ctx, m)
	if err != nil {
		return err
	}
	defer conn.Close()
	units, err := readRecords(ctx, conn, g.bundle.add)
	g.bundle.note("the service records", err)
	units = slices.Concat(units, coreUnits)
	slices.Sort(units)
	g.bundle.note("the journals", readJournals(ctx, conn, slices.Compact(units), journalLines, g.bundle.add))

	g.Log.Info("running the gather script on " + m.Name + ", which can take some minutes")
	g.bundle.note("the gather script's bundle", g.runScript(ctx, conn, machines))
	return nil
}

func (g *gathering) runScript(ctx context.Context, conn *remote.Conn, machines []model.Machine) error {
	command := []string{gatherScript, "--id", g.stamp}
	for _, m := range machines {
		if m.Role == model.RoleControlPlane && m.PrivateAddress != "" {
			command = append(command, m.PrivateAddress)
		}
	}
	if err := conn.ForwardAgent(); err != nil {
		return err
	}
	// Its bundle has its output too, as gather.log, but there may be no bundle.
	var output io.Reader
	scriptErr := stream(func(w io.Writer) error { return conn.Run(ctx, w, command...) }, func(r io.Reader) error {
		output = keepStart(r)
		return nil
	})
	// It exits with the status of its last command, whatever it has gathered.
	err := stream(func(w io.Writer) error { return conn.Fetch(ctx, w, "/home/core/"+g.bundle.root+".tar.gz") }, func(r io.Reader) error {
		return diagnosis.Walk(ctx, r, func(m diagnosis.Member) error {
			m.Name = strings.TrimPrefix(m.Name, g.bundle.root+"/")
			if m.Name != diagnosis.MissingFile && m.Name != withheldFile {
				if err := g.bundle.add(m); err != nil && ctx.Err() == nil {
					g.bundle.note(m.Name, err)
				}
			}
			return nil
		})
	})
	if err == nil {
		return nil
	}
	g.bundle.note("gather.log", g.bundle.add(diagnosis.Member{Name: "gather.log", Modified: time.Now(), Content: output}))
	return cmp.Or(scriptErr, err)
}

// keepStart reads to the end or to an error, and returns the first whole lines.
func keepStart(r io.Reader) io.Reader {
	const size = 1 << 20
	start, _ := io.ReadAll(io.LimitReader(r, size))
	_, _ = io.Copy(io.Discard, r)
	text := string(start)
	return strings.NewReader(text[:strings.LastIndexByte(text, '\n')+1])
}

// readRecords adds every unit's service records, and returns the units' names.
func readRecords(ctx context.Context, conn *remote.Conn, add func(diagnosis.Member) error) ([]string, error) {
	names, err := conn.List(ctx, recordsFolder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", recordsFolder, err)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !recordsName.MatchString(name) })
	if len(names) > maxUnits {
		return nil, fmt.Errorf("%s has more than the limit of %d units", recordsFolder, maxUnits)
	}
	var units []string
	var failures []error
	for _, name := range names {
		units = append(units, strings.TrimSuffix(name, ".json"))
		failures = append(failures, addStream(add, "bootstrap/services/"+name, func(w io.Writer) error {
			return conn.Fetch(ctx, w, recordsFolder+"/"+name)
		}))
	}
	return units, cmp.Or(failures...)
}

func readJournals(ctx context.Context, conn *remote.Conn, units []string, lines int, add func(diagnosis.Member) error) error {
	var failures []error
	for _, unit := range units {
		failures = append(failures, addStream(add, "bootstrap/journals/"+unit+".log", func(w io.Writer) error {
			return conn.Run(ctx, w, "journalctl", "--boot", "--no-pager", "--output=short", "--lines="+strconv.Itoa(lines), "--unit="+unit)
		}))
	}
	return cmp.Or(failures...)
}

func addStream(add func(diagnosis.Member) error, name string, produce func(io.Writer) error) error {
	return stream(produce, func(r io.Reader) error { return add(diagnosis.Member{Name: name, Modified: time.Now(), Content: r}) })
}

// stream connects a producer to a consumer, which may stop early, and waits for
// both. So what still holds secrets never touches the disk.
func stream(produce func(io.Writer) error, consume func(io.Reader) error) error {
	r, w := io.Pipe()
	produced := make(chan error, 1)
	go func() {
		err := panics.Catch(func() error { return produce(w) })
		_ = w.CloseWithError(err)
		produced <- err
	}()
	err := consume(r)
	_ = r.Close()
	if cause := <-produced; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	return err
}
