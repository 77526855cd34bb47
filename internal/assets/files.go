package assets

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"provisioner/internal/model"
)

// The files of an asset directory.
const (
	MetadataFile      = "metadata.json"
	BootstrapFile     = "bootstrap.ign"
	MasterFile        = "master.ign"
	WorkerFile        = "worker.ign"
	KubeconfigFile    = "auth/kubeconfig"
	PasswordFile      = "auth/kubeadmin-password"
	StateFile         = ".openshift_install_state.json"
	InstallConfigFile = "install-config.yaml"
)

// The limits on sizes. A real bootstrap.ign has about 0.5 MiB and a real state
// file a few; all other files have a few KiB.
const (
	maxBootstrapSize = 32 << 20
	maxStateSize     = 128 << 20
	maxOtherSize     = 4 << 20
)

var sizeLimits = map[string]int64{BootstrapFile: maxBootstrapSize, StateFile: maxStateSize}

func fileError(dir, name, format string, args ...any) error {
	return model.Refuse("%s: %w", filepath.Join(dir, name), fmt.Errorf(format, args...))
}

// ReadFile returns a text file as UTF-8 with no byte order mark. It refuses
// one that is past its size limit. The error for a missing file wraps
// fs.ErrNotExist.
func ReadFile(dir, name string) ([]byte, error) {
	data, err := readLimited(filepath.Join(dir, name), cmp.Or(sizeLimits[name], maxOtherSize))
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, fileError(dir, name, "%w", err)
	}
	return data, nil
}

func readLimited(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	tooLarge := fmt.Errorf("it is larger than the limit of %d MiB", limit>>20)
	if info, err := file.Stat(); err == nil && info.Size() > limit {
		return nil, tooLarge
	}
	// A pipe has no size to ask for.
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, tooLarge
	}
	return data, err
}

// readJSON also returns the file's text.
func readJSON(dir, name string, value any) ([]byte, error) {
	data, err := ReadFile(dir, name)
	if err != nil {
		return nil, err
	}
	if err := decodeJSON(data, value); err != nil {
		return nil, fileError(dir, name, "%w", err)
	}
	return data, nil
}

// decodeJSON words its errors for people, and quotes no value.
func decodeJSON(data []byte, value any) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return errors.New("it is empty")
	}
	err := json.Unmarshal(data, value)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("it is not valid JSON: line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return errors.New("it is not a JSON object")
		}
		return fmt.Errorf("%s cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	return err
}
