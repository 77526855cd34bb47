package guest

import (
	"bytes"
	"io"
	"io/fs"
	"strings"
	"testing/fstest"
	"time"

	"github.com/gliderlabs/ssh"
	"github.com/pkg/sftp"
)

// serveSFTP serves the service records and the finished bundles, read-only.
func (m *machine) serveSFTP(s ssh.Session) {
	files := disk{}
	for _, u := range m.story().units {
		files.put("var/log/openshift/"+u.name+".json", u.recordsJSON())
	}
	m.markSeen()
	m.mu.Lock()
	for name, content := range m.bundles {
		files.put("home/core/"+name, content)
	}
	m.mu.Unlock()
	server := sftp.NewRequestServer(s, sftp.Handlers{FileGet: files, FileList: files, FilePut: files, FileCmd: files})
	_ = server.Serve() // It ends with the client, whose manner of leaving is of no interest.
}

type disk fstest.MapFS

func (d disk) put(path string, content []byte) {
	d[path] = &fstest.MapFile{Data: content, Mode: 0o644, ModTime: time.Now()}
}

func (d disk) Fileread(r *sftp.Request) (io.ReaderAt, error) {
	content, err := fstest.MapFS(d).ReadFile(strings.TrimPrefix(r.Filepath, "/"))
	return bytes.NewReader(content), err
}

func (d disk) Filelist(r *sftp.Request) (sftp.ListerAt, error) {
	path := strings.TrimPrefix(r.Filepath, "/")
	if r.Method != "List" {
		info, err := fstest.MapFS(d).Stat(path)
		return listing{info}, err
	}
	entries, err := fstest.MapFS(d).ReadDir(path)
	if err != nil {
		return nil, err
	}
	infos := make(listing, len(entries))
	for i, entry := range entries {
		if infos[i], err = entry.Info(); err != nil {
			return nil, err
		}
	}
	return infos, nil
}

func (disk) Filewrite(*sftp.Request) (io.WriterAt, error) { return nil, sftp.ErrSSHFxPermissionDenied }

func (disk) Filecmd(*sftp.Request) error { return sftp.ErrSSHFxPermissionDenied }

type listing []fs.FileInfo

func (l listing) ListAt(into []fs.FileInfo, offset int64) (int, error) {
	if offset >= int64(len(l)) {
		return 0, io.EOF
	}
	return copy(into, l[offset:]), nil
}
