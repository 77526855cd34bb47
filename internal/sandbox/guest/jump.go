package guest

import (
	"crypto/ed25519"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/gliderlabs/ssh"
	gossh "golang.org/x/crypto/ssh"
)

const (
	user    = "core"
	sshPort = 22
)

// newServer returns an SSH server with a new host key that lets anyone in.
func newServer(channels map[string]ssh.ChannelHandler) (*ssh.Server, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, fmt.Errorf("make a host key: %w", err)
	}
	signer, err := gossh.NewSignerFromKey(key)
	if err != nil {
		return nil, fmt.Errorf("make a host key: %w", err)
	}
	return &ssh.Server{HostSigners: []ssh.Signer{signer}, ChannelHandlers: channels}, nil
}

// forward answers a request for a TCP connection (RFC 4254, section 7.2) by
// handing the channel to a played machine.
func (f *Fleet) forward(_ *ssh.Server, conn *gossh.ServerConn, request gossh.NewChannel, ctx ssh.Context) {
	var target struct {
		Host       string
		Port       uint32
		OriginHost string
		OriginPort uint32
	}
	refuse := func(why string) { _ = request.Reject(gossh.ConnectionFailed, why) }
	if err := gossh.Unmarshal(request.ExtraData(), &target); err != nil {
		refuse(err.Error())
		return
	}
	address, err := netip.ParseAddr(target.Host)
	if err != nil || target.Port != sshPort {
		refuse("the sandbox forwards only to port 22 of its own machines' addresses")
		return
	}
	name, err := f.lookup(ctx, address)
	if err != nil {
		refuse("No route to host: " + err.Error())
		return
	}
	m := f.machine(name)
	if m == nil || m.story().refusesSSH {
		refuse("Connection refused")
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	go gossh.DiscardRequests(requests)
	m.sshd.HandleConn(channelConn{channel, conn})
}

// channelConn makes a channel a net.Conn. It ends with the connection that
// carries it, so it needs no deadlines.
type channelConn struct {
	gossh.Channel
	carrier gossh.ConnMetadata
}

func (c channelConn) LocalAddr() net.Addr            { return c.carrier.LocalAddr() }
func (c channelConn) RemoteAddr() net.Addr           { return c.carrier.RemoteAddr() }
func (channelConn) SetDeadline(time.Time) error      { return nil }
func (channelConn) SetReadDeadline(time.Time) error  { return nil }
func (channelConn) SetWriteDeadline(time.Time) error { return nil }
