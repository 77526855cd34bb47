//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"provisioner/internal/process"
	"provisioner/internal/sandbox/sample"
)

// glanceHost resolves only for the programs that startSeeingGlance starts.
const glanceHost = "glance.cloud.test"

// startSeeingGlance starts a program in a mount namespace with a hosts file of
// its own, which leaves the machine's as it is.
func startSeeingGlance(t *testing.T, env []string, name string, args ...string) (*process.Process, *transcript) {
	t.Helper()
	program, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%v; scripts/unpack-ignition fetches it", err)
	}
	hosts := filepath.Join(t.TempDir(), "hosts")
	noError(t, os.WriteFile(hosts, []byte("127.0.0.1 localhost "+glanceHost+"\n"), 0o600))
	output := &transcript{}
	child, err := process.Start(process.Spec{
		Name: name, Path: "unshare", Output: output, Env: append(env, "PATH="+os.Getenv("PATH")),
		Args: append([]string{"--map-root-user", "--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, hosts, program}, args...),
	})
	noError(t, err)
	t.Cleanup(child.Kill)
	return child, output
}

// webProxy is a tinyproxy that wants a password and leads only to Glance.
type webProxy struct {
	*process.Process
	address, password string
	log               *transcript
}

func startWebProxy(t *testing.T) *webProxy {
	t.Helper()
	ports, err := process.FreePorts(1)
	noError(t, err)
	p := &webProxy{address: fmt.Sprint("127.0.0.1:", ports[0]), password: "canary" + strings.ToLower(rand.Text())}
	dir := t.TempDir()
	for name, text := range map[string]string{
		"allowed": "^" + glanceHost + "$\n",
		"config": fmt.Sprintf("Listen 127.0.0.1\nPort %d\nTimeout 300\nLogLevel Connect\nBasicAuth site %s\nFilter %q\nFilterDefaultDeny Yes\n",
			ports[0], p.password, filepath.Join(dir, "allowed")),
	} {
		noError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	p.Process, p.log = startSeeingGlance(t, nil, "tinyproxy", "-d", "-c", filepath.Join(dir, "config"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err = p.WaitReady(ctx, func(ctx context.Context) error {
		connection, err := (&net.Dialer{}).DialContext(ctx, "tcp", p.address)
		if err != nil {
			return err
		}
		return connection.Close()
	})
	noError(t, err)
	return p
}

func (p *webProxy) url(scheme, address string) string {
	return (&url.URL{Scheme: scheme, User: url.UserPassword("site", p.password), Host: address}).String()
}

func (p *webProxy) plainURL() string { return p.url("http", p.address) }

// sawConnect stops the proxy, so that its log is whole, and reports whether it
// opened a tunnel to Glance.
func (p *webProxy) sawConnect() bool {
	p.Stop()
	log := p.log.String()
	return strings.Contains(log, "CONNECT "+glanceHost+":") && strings.Contains(log, `Established connection to host "`+glanceHost)
}

// overTLS gives the proxy an https address, which tinyproxy cannot by itself,
// under a new CA.
func (p *webProxy) overTLS(t *testing.T) (address, caPEM string) {
	t.Helper()
	ca, err := sample.NewCA("site proxy")
	noError(t, err)
	serving, err := ca.Serving("127.0.0.1")
	noError(t, err)
	certificate, err := tls.X509KeyPair(serving.Cert, serving.Key)
	noError(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}})
	noError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, p.address)
		}
	}()
	return p.url("https", listener.Addr().String()), string(ca.Cert)
}

func relay(client net.Conn, address string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// ignitionFetch is the real Ignition at work on some user data.
type ignitionFetch struct {
	*process.Process
	log *transcript
	// merged is the file where it leaves the whole config.
	merged string
}

// startIgnition runs the fetch stage alone: the others write to disks.
func startIgnition(t *testing.T, userData []byte) *ignitionFetch {
	t.Helper()
	root := t.TempDir()
	in := func(name string) string { return filepath.Join(root, name) }
	noError(t, os.WriteFile(in("user-data"), userData, 0o600))
	f := &ignitionFetch{merged: in("merged.json")}
	f.Process, f.log = startSeeingGlance(t, []string{"IGNITION_CONFIG_FILE=" + in("user-data")}, "ignition",
		"-platform", "file", "-stage", "fetch", "-root", root, "-log-to-stdout",
		"-config-cache", f.merged, "-state-file", in("state"), "-neednet", in("neednet"))
	return f
}
