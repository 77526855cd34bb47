package gather

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"provisioner/internal/diagnosis"
	"provisioner/internal/workdir"
)

const clusterAPIOutput = ".clusterapi_output"

// fromDirectory adds collected state and logs. It takes files by kind, never
// whole folders: beside them lie Terraform's state, etcd's data and keys.
func (g *gathering) fromDirectory() {
	g.addFolder(filepath.Join(g.Dir, clusterAPIOutput), "clusterapi", 1, ".yaml", ".log")
	g.addFolder(workdir.Path(g.Dir, workdir.Backend), "provisioner/backend", 3, ".log")
	for _, name := range []string{workdir.Journal, workdir.Inventory, workdir.Log} {
		g.addFile(workdir.Path(g.Dir, name), "provisioner/"+name)
	}
}

func (g *gathering) addFolder(folder, as string, depth int, extensions ...string) {
	entries, err := os.ReadDir(folder)
	if !errors.Is(err, fs.ErrNotExist) {
		g.bundle.note(as, err)
	}
	for _, entry := range entries {
		from, name := filepath.Join(folder, entry.Name()), path.Join(as, entry.Name())
		switch {
		case entry.IsDir() && depth > 1:
			g.addFolder(from, name, depth-1, extensions...)
		case entry.Type().IsRegular() && slices.Contains(extensions, path.Ext(name)):
			g.addFile(from, name)
		}
	}
}

// addFile passes over a file that is not there: another program, or the other
// backend, may have provisioned the directory.
func (g *gathering) addFile(from, name string) {
	file, err := os.Open(from)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			g.bundle.note(name, err)
		}
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		err = g.bundle.add(diagnosis.Member{Name: name, Modified: info.ModTime(), Content: file})
	}
	g.bundle.note(name, err)
}
