package terraform

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/backends"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/model"
	"provisioner/internal/workdir"
)

const (
	storeVersion   = 1
	backendFile    = "backend.tf"
	settingsFile   = "state.tfbackend"
	localStateFile = "terraform.tfstate"
)

var (
	identifier = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)
	settingKey = regexp.MustCompile(`^[A-Za-z][\w-]*(\.[A-Za-z][\w-]*)*$`)
	secretKey  = regexp.MustCompile(`(?i)secret|password|token|credentials|conn_str|_key|auth`)
)

// store is where the state is kept. Without a Type, that is the data directory.
type store struct {
	Version  int               `json:"version"`
	Type     string            `json:"type"`
	Settings map[string]string `json:"settings"`
	// changed is set while the data directory remembers something else.
	changed bool
}

// checkState never quotes a value, or a key that may be a misplaced one.
func (o Options) checkState() error {
	switch {
	case o.StateBackend == "" && len(o.StateConfig) > 0:
		return errors.New("--state-config needs --state-backend")
	case o.StateBackend != "" && !identifier.MatchString(o.StateBackend):
		return fmt.Errorf("--state-backend is %q, not the type of a Terraform backend such as s3", o.StateBackend)
	case o.StateBackend == "remote" || o.StateBackend == "cloud":
		return fmt.Errorf("--state-backend=%s would run Terraform elsewhere, where it has neither these credentials nor our checks; "+
			"choose a backend that only stores state", o.StateBackend)
	case o.StateBackend == "local" && !filepath.IsAbs(o.StateConfig["path"]):
		return errors.New("--state-backend=local needs --state-config path=FILE with an absolute path")
	}
	for key := range o.StateConfig {
		if !settingKey.MatchString(key) {
			return errors.New("a key of --state-config is not a name such as bucket or endpoints.s3")
		}
		for other := range o.StateConfig {
			if strings.HasPrefix(other, key+".") {
				return fmt.Errorf("--state-config has both %s and %s", key, other)
			}
		}
	}
	return nil
}

func (b *Backend) storePath() string { return filepath.Join(b.job.DataDir, "state-backend.json") }

// openStore returns the store that the options name, else the remembered one.
func (b *Backend) openStore() (*store, error) {
	if b.store != nil {
		return b.store, nil
	}
	s := &store{}
	_, err := workdir.ReadJSON(b.storePath(), storeVersion, s)
	if o := b.options; o.StateBackend != "" {
		changed := err != nil || s.Type != o.StateBackend || !maps.Equal(s.Settings, o.StateConfig)
		if changed && s.Type != "" {
			b.job.Log.Warn("the state's settings differ from those of the last run; a state that is left elsewhere will not be emptied")
		}
		s = &store{Version: storeVersion, Type: o.StateBackend, Settings: o.StateConfig, changed: changed}
	} else if err != nil {
		return nil, model.Refuse("%w; pass --state-backend and --state-config again", err)
	}
	for key, value := range s.Settings {
		if secretKey.MatchString(key) {
			b.job.Secrets.Add(value)
		}
	}
	b.store = s
	return s, nil
}

func (s *store) remote() bool { return s.Type != "" }

// localFile is the path, within the data directory, of the state that plans and
// applies work on.
func (s *store) localFile() string {
	if s.remote() {
		return filepath.Join(sharedDir, copyFile)
	}
	return localStateFile
}

// files configure a shared state's backend.
func (s *store) files() files {
	settings := lo.Assign(s.Settings)
	if s.Type == "s3" && settings["use_lockfile"] == "" && settings["dynamodb_table"] == "" {
		settings["use_lockfile"] = "true" // unlike the others, it locks only if asked
	}
	return backendFiles(s.Type, settings)
}

func backendFiles(kind string, settings map[string]string) files {
	return files{
		backendFile:  fmt.Appendf(nil, "terraform {\n  backend %q {}\n}\n", kind),
		settingsFile: []byte(attributes(settings)),
	}
}

// attributes writes settings as HCL. Dotted keys become objects. Terraform
// turns a string into a number or a boolean where it needs one.
func attributes(settings map[string]string) string {
	lines, nested := []string{}, map[string]map[string]string{}
	for key, value := range settings {
		if outer, inner, dotted := strings.Cut(key, "."); dotted {
			nested[outer] = lo.Assign(nested[outer], map[string]string{inner: value})
		} else {
			lines = append(lines, key+" = "+state.Quote(value)+"\n")
		}
	}
	for key, inner := range nested {
		lines = append(lines, key+" = {\n"+attributes(inner)+"}\n")
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// placeSettings name a state within each type of backend, outermost first. The
// way there, such as an endpoint or a login, may be secret or differ by machine.
var placeSettings = []string{
	"storage_account_name", "namespace", "container_name", "bucket", "prefix", "key", "path", "secret_suffix", "schema_name",
}

// Place names a shared state, as in s3://BUCKET/KEY.
func (b *Backend) Place() (string, error) {
	s, err := b.openStore()
	if err != nil || !s.remote() {
		return "", err
	}
	parts := lo.Compact(lo.Map(placeSettings, func(key string, _ int) string { return s.Settings[key] }))
	place := s.Type + "://" + strings.Join(parts, "/")
	if address, err := url.Parse(s.Settings["address"]); s.Type == "http" && err == nil && address.Host != "" {
		place = address.Scheme + "://" + address.Host + address.Path
	}
	if len(place) <= model.MaxPlace {
		return place, nil
	}
	// Places that differ only in their ends must still differ.
	sum := sha256.Sum256([]byte(place))
	end := fmt.Sprintf("...%x", sum[:4])
	return strings.ToValidUTF8(place[:model.MaxPlace-len(end)], "") + end, nil
}

// localStatePath is the state that plans and applies work on.
func (b *Backend) localStatePath() string { return filepath.Join(b.job.DataDir, b.store.localFile()) }

// readState returns that state, which is empty if there is none.
func (b *Backend) readState() (*state.State, error) { return b.checkOwner(b.readLocalState()) }

// checkOwner passes on the result of a read, unless the state is another cluster's.
func (b *Backend) checkOwner(s *state.State, err error) (*state.State, error) {
	id := b.job.Identity.InfraID
	// A rule bears no mark, and a killed OpenTofu may have stored nothing else.
	telling := func(i state.Instance) bool { return b.store.remote() || !strings.Contains(i.Address.Type(), "_rule") }
	if err == nil && s.Has(telling) && !s.Has(func(i state.Instance) bool { return b.module.Owns(id, i) }) {
		return nil, model.Refuse("the Terraform state belongs to something else: it records %s, and nothing of cluster %s. "+
			"It was left as it is; give each cluster a state of its own", s.Instances[0].Address, id)
	}
	return s, err
}

func (b *Backend) readLocalState() (*state.State, error) {
	content, err := os.ReadFile(b.localStatePath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s, err := state.Parse(content)
	if !errors.Is(err, state.ErrDamaged) {
		return s, err
	}
	// Terraform rewrites the file in place, so a kill can leave half of it.
	b.job.Log.Warn(fmt.Sprintf("%s: %s; the cloud will be asked instead", b.localStatePath(), err))
	return state.Empty(), os.Rename(b.localStatePath(), b.localStatePath()+".damaged")
}

func (b *Backend) pruneState(s *state.State, drop func(state.Instance) bool) error {
	content, err := s.Without(drop)
	if err != nil {
		return err
	}
	return workdir.WriteFile(b.localStatePath(), content)
}

// CollectState only says whether there is a state, since the cloud lists what exists.
func (b *Backend) CollectState(ctx context.Context) (*backends.State, error) {
	store, err := b.openStore()
	if err != nil {
		return nil, err
	}
	var s *state.State
	if !store.remote() {
		s, err = b.readState()
	} else if s, err = b.pull(ctx); err == nil && s.Has(state.Instance.HasUserData) {
		b.removeUserData(ctx, s)
	}
	if err != nil {
		return nil, err
	}
	if len(s.Instances) == 0 {
		return nil, backends.ErrNoData
	}
	return &backends.State{Source: "terraform"}, nil
}
