package remote

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"provisioner/internal/model"
	"provisioner/internal/sandbox/guest"
)

// Its addresses exist only behind the played jump host.
var machine = model.Machine{Name: "demo-bootstrap", ID: "i-0a1", PrivateAddress: "192.0.2.5", PublicAddress: "198.51.100.5"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

type testKey struct {
	private         ed25519.PrivateKey
	pem, authorized []byte
}

func newKey(t *testing.T) testKey {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	must(t, err)
	sshPublic, err := ssh.NewPublicKey(public)
	must(t, err)
	return testKey{private, pem.EncodeToMemory(block), ssh.MarshalAuthorizedKey(sshPublic)}
}

func save(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

// serve hands each connection to handle until the test ends.
func serve(t *testing.T, network, address string, handle func(net.Conn)) string {
	t.Helper()
	listener, err := net.Listen(network, address)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go handle(conn)
		}
	}()
	return listener.Addr().String()
}

func startAgent(t *testing.T, keys ...testKey) string {
	t.Helper()
	keyring := agent.NewKeyring()
	for _, key := range keys {
		must(t, keyring.Add(agent.AddedKey{PrivateKey: key.private}))
	}
	return serve(t, "unix", filepath.Join(t.TempDir(), "a"), func(conn net.Conn) { _ = agent.ServeAgent(keyring, conn) })
}

// boot plays the machine, reachable at its public address only, and returns its jump host.
func boot(t *testing.T, key testKey) string {
	t.Helper()
	fleet, err := guest.Start(guest.Config{Lookup: func(_ context.Context, address netip.Addr) (string, error) {
		if address.String() != machine.PublicAddress {
			return "", errors.New("nobody is there")
		}
		return machine.Name, nil
	}})
	must(t, err)
	t.Cleanup(func() { _ = fleet.Close() })
	authorized, err := json.Marshal(string(key.authorized))
	must(t, err)
	must(t, fleet.Boot(machine.Name, []byte(`{"passwd":{"users":[{"name":"core","sshAuthorizedKeys":[`+string(authorized)+`]}]}}`)))
	return fleet.Jump()
}

func dial(t *testing.T, o Options, m model.Machine) (*Conn, error) {
	t.Helper()
	if o.Jump == "" {
		t.Fatal("a test must not dial an invented address")
	}
	if o.KnownHosts == "" {
		o.KnownHosts = filepath.Join(t.TempDir(), "known_hosts")
	}
	o.Log = slog.New(slog.DiscardHandler)
	d, err := NewDialer(t.Context(), o)
	must(t, err)
	t.Cleanup(func() { _ = d.Close() })
	conn, err := d.Dial(t.Context(), m)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func TestEachSourceOfKeysIsEnough(t *testing.T) {
	key, wrong := newKey(t), newKey(t)
	jump := boot(t, key)
	locked, err := ssh.MarshalPrivateKeyWithPassphrase(key.private, "", []byte("secret"))
	must(t, err)
	for name, o := range map[string]Options{
		"a file beside an empty agent": {KeyFiles: []string{save(t, key.pem)}, AgentSocket: startAgent(t)},
		"a file beside a dead agent":   {KeyFiles: []string{save(t, key.pem)}, AgentSocket: filepath.Join(t.TempDir(), "gone")},
		"a file with CRLF":             {KeyFiles: []string{save(t, bytes.ReplaceAll(key.pem, []byte("\n"), []byte("\r\n")))}},
		"a file with a BOM":            {KeyFiles: []string{save(t, append([]byte("\ufeff"), key.pem...))}},
		"the agent after a wrong file": {KeyFiles: []string{save(t, wrong.pem)}, AgentSocket: startAgent(t, key)},
		"a locked file in the agent":   {KeyFiles: []string{save(t, pem.EncodeToMemory(locked))}, AgentSocket: startAgent(t, key)},
		"the bootstrap key":            {BootstrapKey: key.pem, AgentSocket: startAgent(t, wrong)},
	} {
		o.Jump = jump
		if _, err := dial(t, o, machine); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	_, err = dial(t, Options{Jump: jump, BootstrapKey: wrong.pem}, machine)
	wantError(t, err, "no key lets core in (1 tried)")
	_, err = dial(t, Options{Jump: jump}, machine)
	wantError(t, err, "there is no SSH key")

	for content, want := range map[string]string{
		string(pem.EncodeToMemory(locked)): "ssh-add",
		string(key.authorized):             "is a public key",
		"PuTTY-User-Key-File-3: ssh-rsa":   "not a private key in OpenSSH or PEM format",
	} {
		wantError(t, Check(t.Context(), Options{KeyFiles: []string{save(t, []byte(content))}}), want)
	}
}

func TestHostKeysArePinnedToTheMachine(t *testing.T) {
	key := newKey(t)
	o := Options{Jump: boot(t, key), BootstrapKey: newKey(t).pem, KnownHosts: filepath.Join(t.TempDir(), "known_hosts")}
	_, err := dial(t, o, machine)
	wantError(t, err, "lets core in")
	if pinned, _ := os.ReadFile(o.KnownHosts); bytes.Contains(pinned, []byte(machine.ID)) {
		t.Error("a host that did not let us in was pinned")
	}
	o.BootstrapKey = key.pem
	for range 2 {
		_, err = dial(t, o, machine)
		must(t, err)
	}
	o.Jump = boot(t, key)
	_, err = dial(t, o, machine)
	wantError(t, err, "delete line 2 of "+o.KnownHosts)

	successor := machine
	successor.ID = "i-0b2"
	_, err = dial(t, o, successor)
	must(t, err)
}

func TestASilentHostTimesOut(t *testing.T) {
	silent := serve(t, "tcp", "127.0.0.1:0", func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	_, err := dial(t, Options{Jump: "core@" + silent, BootstrapKey: newKey(t).pem, Timeout: 50 * time.Millisecond}, machine)
	wantError(t, err, "no answer within 50ms")
}

func TestAFailedCommandIsQuoted(t *testing.T) {
	key := newKey(t)
	conn, err := dial(t, Options{Jump: boot(t, key), BootstrapKey: key.pem}, machine)
	must(t, err)
	wantError(t, conn.Run(t.Context(), io.Discard, "one word; $(x)"), "status 127: bash: line 1: one word; $(x): command not found")
}

func TestJumpHostSpellings(t *testing.T) {
	for text, want := range map[string]string{
		"me@bastion.example.com":    "me bastion.example.com:22",
		"ssh://me@192.0.2.1:2222":   "me 192.0.2.1:2222",
		"me@corp@[2001:db8::1]:222": "me@corp [2001:db8::1]:222",
		"me@2001:db8::1":            "",
		"me@a.test,b.test":          "",
		"me:hunter2@a.test":         "",
		"me@a.test:70000":           "",
		"me@":                       "",
	} {
		got := ""
		if jump, err := parseJump(text); err == nil {
			got = jump.user + " " + jump.address
		}
		if got != want {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}

func TestTheForwardedAgentSignsWithSHA2AndChangesNothing(t *testing.T) {
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	must(t, err)
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = agent.ServeAgent(signingAgent{signer}, near) }()
	client := agent.NewClient(far)
	if client.RemoveAll() == nil {
		t.Error("the far side could remove keys")
	}
	keys, err := client.List()
	must(t, err)
	signature, err := client.SignWithFlags(keys[0], []byte("challenge"), agent.SignatureFlagRsaSha512)
	must(t, err)
	must(t, signer.PublicKey().Verify([]byte("challenge"), signature))
	if signature.Format != ssh.KeyAlgoRSASHA512 {
		t.Errorf("it signed with %s", signature.Format)
	}
}
