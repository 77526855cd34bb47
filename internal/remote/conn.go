package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/pkg/sftp"
	"github.com/samber/lo"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// Conn is a login to one machine, for one goroutine. When the context of a call
// ends, the connection closes: nothing else stops a machine that has hung.
type Conn struct {
	client, jump *ssh.Client
	agentKeys    signingAgent
	forwarding   bool
	files        *sftp.Client
}

// Close ends the connection.
func (c *Conn) Close() error {
	if c.jump != nil {
		return c.jump.Close() // It carries the other.
	}
	return c.client.Close()
}

func (c *Conn) within(ctx context.Context, do func() error) error {
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	if err := do(); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// ForwardAgent lets later commands log in to other machines with our keys.
func (c *Conn) ForwardAgent() error {
	c.forwarding = true
	return agent.ForwardToAgent(c.client, c.agentKeys)
}

// Run runs a command and copies its output. The error quotes the end of what
// it wrote to standard error.
func (c *Conn) Run(ctx context.Context, stdout io.Writer, command ...string) error {
	return c.within(ctx, func() error {
		session, err := c.client.NewSession()
		if err != nil {
			return err
		}
		defer session.Close()
		if c.forwarding {
			// If the server forbids it, the command still does its local work.
			_ = agent.RequestAgentForwarding(session)
		}
		var stderr lastLines
		// The session would wait for ever for a command whose output is unread.
		output := &closeOnError{to: stdout, session: session}
		session.Stdout, session.Stderr = output, &stderr
		err = session.Run(shellquote.Join(command...))
		if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
			err = fmt.Errorf("%s exited with status %d: %s", command[0], exit.ExitStatus(), strings.TrimSpace(string(stderr)))
		}
		return cmp.Or(output.err, err)
	})
}

// List returns the names of the regular files in a folder.
func (c *Conn) List(ctx context.Context, folder string) (names []string, err error) {
	err = c.withFiles(ctx, func() error {
		entries, err := c.files.ReadDir(folder)
		names = lo.FilterMap(entries, func(entry fs.FileInfo, _ int) (string, bool) { return entry.Name(), entry.Mode().IsRegular() })
		return err
	})
	return names, err
}

// Fetch copies a file.
func (c *Conn) Fetch(ctx context.Context, to io.Writer, path string) error {
	return c.withFiles(ctx, func() error {
		file, err := c.files.Open(path)
		if err != nil {
			return fmt.Errorf("open %s: %w", path, err)
		}
		defer file.Close()
		_, err = file.WriteTo(to)
		return err
	})
}

func (c *Conn) withFiles(ctx context.Context, do func() error) error {
	return c.within(ctx, func() (err error) {
		if c.files == nil {
			if c.files, err = sftp.NewClient(c.client); err != nil {
				return fmt.Errorf("start SFTP: %w", err)
			}
		}
		return do()
	})
}

type closeOnError struct {
	to      io.Writer
	session *ssh.Session
	err     error
}

func (w *closeOnError) Write(p []byte) (n int, _ error) {
	if n, w.err = w.to.Write(p); w.err != nil {
		_ = w.session.Close()
	}
	return n, w.err
}

// lastLines keeps the whole lines among the last bytes written to it.
type lastLines string

func (l *lastLines) Write(p []byte) (int, error) {
	const size = 2048
	text := string(*l) + string(p)
	if len(text) > size {
		_, text, _ = strings.Cut(text[len(text)-size:], "\n")
	}
	*l = lastLines(text)
	return len(p), nil
}
