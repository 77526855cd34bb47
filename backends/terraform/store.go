package terraform

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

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
	settings := map[string]string{}
	maps.Copy(settings, s.Settings)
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
		outer, inner, dotted := strings.Cut(key, ".")
		if !dotted {
			lines = append(lines, key+" = "+state.Quote(value)+"\n")
			continue
		}
		if nested[outer] == nil {
			nested[outer] = map[string]string{}
		}
		nested[outer][inner] = value
	}
	for key, inner := range nested {
		lines = append(lines, key+" = {\n"+attributes(inner)+"}\n")
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
