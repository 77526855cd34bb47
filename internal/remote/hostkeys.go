package remote

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"provisioner/internal/workdir"
)

// hostKey checks one connection against a known_hosts file, and trusts a host
// that is not in it yet.
type hostKey struct {
	file string
	// alias is the host's name in the file, as host:port.
	alias string
	// first is the key of the first handshake. Later ones, which renew the
	// session's keys, come on another goroutine and only read it.
	first ssh.PublicKey
	isNew bool
}

func (h *hostKey) check(_ string, remote net.Addr, key ssh.PublicKey) error {
	if h.first != nil {
		return ssh.FixedHostKey(h.first)(h.alias, remote, key)
	}
	h.first = key
	known, err := knownhosts.New(h.file)
	if errors.Is(err, fs.ErrNotExist) {
		h.isNew = true
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the pinned host keys; mend or delete the file: %w", err)
	}
	err = known(h.alias, remote, key)
	mismatch, ok := errors.AsType[*knownhosts.KeyError](err)
	switch {
	case !ok:
		return err
	case len(mismatch.Want) == 0:
		h.isNew = true
		return nil
	}
	return fmt.Errorf("its host key is now %s, not the one seen before; if the machine was rebuilt, delete line %d of %s",
		ssh.FingerprintSHA256(key), mismatch.Want[0].Line, h.file)
}

// pin records a new host. It comes after the login, because a private address
// may belong to a stranger on the user's own network.
func (h *hostKey) pin() error {
	if !h.isNew {
		return nil
	}
	pinned, err := os.ReadFile(h.file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(pinned) > 0 && pinned[len(pinned)-1] != '\n' {
		pinned = append(pinned, '\n')
	}
	return workdir.WriteFile(h.file, fmt.Appendln(pinned, knownhosts.Line([]string{h.alias}, h.first)))
}
