package remote

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"time"

	"github.com/samber/lo"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"

	"provisioner/internal/assets"
	"provisioner/internal/workdir"
)

const agentTimeout = 5 * time.Second

// readKey takes a key that is under a passphrase from the agent.
func readKey(path string, inAgent []ssh.Signer) (ssh.Signer, error) {
	content, err := assets.ReadFile("", path)
	if err != nil {
		return nil, fmt.Errorf("read the SSH key: %w", err)
	}
	signer, err := ssh.ParsePrivateKey(content)
	if err == nil {
		return signer, nil
	}
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok {
		if locked.PublicKey != nil && find(inAgent, locked.PublicKey) != nil {
			return find(inAgent, locked.PublicKey), nil
		}
		// A locked key in PEM format hides its public half, so the agent's copy cannot be told.
		return nil, fmt.Errorf("the SSH key %s has a passphrase: load it into the agent with ssh-add, and leave out --key", path)
	}
	if _, _, _, _, publicErr := ssh.ParseAuthorizedKey(content); publicErr == nil {
		return nil, fmt.Errorf("%s is a public key: give the private one", path)
	}
	return nil, fmt.Errorf("%s is not a private key in OpenSSH or PEM format: %w", path, err)
}

// agentKeys returns the agent's keys, and the connection that they sign through.
func agentKeys(ctx context.Context, socket string) ([]ssh.Signer, io.Closer, error) {
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	signers, err := agent.NewClient(conn).Signers()
	if err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return signers, conn, nil
}

func find(signers []ssh.Signer, key ssh.PublicKey) ssh.Signer {
	return lo.FindOrElse(signers, nil, func(signer ssh.Signer) bool { return bytes.Equal(signer.PublicKey().Marshal(), key.Marshal()) })
}

// distinct joins lists of keys. Servers count every offer against a small limit.
func distinct(lists ...[]ssh.Signer) []ssh.Signer {
	return lo.UniqBy(slices.Concat(lists...), func(signer ssh.Signer) string { return string(signer.PublicKey().Marshal()) })
}

// signingAgent is the agent that we forward. It offers keys from files and from
// the user's agent alike, and lets the far side change neither.
type signingAgent []ssh.Signer

var errOnlySigns = errors.New("the forwarded agent only signs")

func (a signingAgent) List() ([]*agent.Key, error) {
	return lo.Map(a, func(signer ssh.Signer, _ int) *agent.Key {
		return &agent.Key{Format: signer.PublicKey().Type(), Blob: signer.PublicKey().Marshal()}
	}), nil
}

func (a signingAgent) Sign(key ssh.PublicKey, data []byte) (*ssh.Signature, error) {
	return a.SignWithFlags(key, data, 0)
}

// SignWithFlags matters for RSA keys: the machines refuse SHA-1 signatures.
func (a signingAgent) SignWithFlags(key ssh.PublicKey, data []byte, flags agent.SignatureFlags) (*ssh.Signature, error) {
	signer := find(a, key)
	if signer == nil {
		return nil, errors.New("no such key")
	}
	if choosy, ok := signer.(ssh.AlgorithmSigner); ok {
		switch {
		case flags&agent.SignatureFlagRsaSha512 != 0:
			return choosy.SignWithAlgorithm(rand.Reader, data, ssh.KeyAlgoRSASHA512)
		case flags&agent.SignatureFlagRsaSha256 != 0:
			return choosy.SignWithAlgorithm(rand.Reader, data, ssh.KeyAlgoRSASHA256)
		}
	}
	return signer.Sign(rand.Reader, data)
}

func (a signingAgent) Signers() ([]ssh.Signer, error) { return a, nil }
func (signingAgent) Add(agent.AddedKey) error         { return errOnlySigns }
func (signingAgent) Remove(ssh.PublicKey) error       { return errOnlySigns }
func (signingAgent) RemoveAll() error                 { return errOnlySigns }
func (signingAgent) Lock([]byte) error                { return errOnlySigns }
func (signingAgent) Unlock([]byte) error              { return errOnlySigns }

func (signingAgent) Extension(string, []byte) ([]byte, error) {
	return nil, agent.ErrExtensionUnsupported
}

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
