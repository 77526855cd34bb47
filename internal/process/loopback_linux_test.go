package process

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	bindVariable   = "PROCESS_TEST_BIND"
	nestedVariable = "PROCESS_TEST_NESTED"
)

// bindAndTell is the child. It never listens, so a failing test exposes nothing.
func bindAndTell(address string) {
	wanted, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		panic(err)
	}
	family, to := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: wanted.Port, Addr: [16]byte(wanted.IP.To16())})
	if v4 := wanted.IP.To4(); v4 != nil {
		family, to = unix.AF_INET, &unix.SockaddrInet4{Port: wanted.Port, Addr: [4]byte(v4)}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	if err == nil {
		err = unix.Bind(fd, to)
	}
	switch bound, _ := unix.Getsockname(fd); bound := bound.(type) {
	case *unix.SockaddrInet4:
		fmt.Println(net.IP(bound.Addr[:]), err)
	case *unix.SockaddrInet6:
		fmt.Println(net.IP(bound.Addr[:]), err)
	}
	unix.Exit(0)
}

func TestAWildcardBecomesLoopbackOnlyWhereAskedFor(t *testing.T) {
	if address := os.Getenv(bindVariable); address != "" {
		bindAndTell(address)
	}
	unexpected := func(reason error) { t.Errorf("exposed: %v", reason) }
	for _, c := range []struct {
		address, want string
		exposed       func(error)
	}{
		{"0.0.0.0:PORT", "127.0.0.1", unexpected},
		{"[::]:PORT", "127.0.0.1", unexpected},
		{"127.0.0.2:PORT", "127.0.0.2", unexpected},
		{"0.0.0.0:0", "0.0.0.0", unexpected},
		// The filter of the earlier children has not stayed with us.
		{"0.0.0.0:PORT", "0.0.0.0", nil},
	} {
		ports, err := FreePorts(1)
		if err != nil {
			t.Fatal(err)
		}
		var output bytes.Buffer
		// The shell stays, so that it is a descendant of the child that binds.
		err = Run(t.Context(), Spec{
			Path: "/bin/sh", Args: []string{"-c", `"$@"; exit`, "sh", os.Args[0], "-test.run=" + t.Name()}, Output: &output, Exposed: c.exposed,
			Env: []string{bindVariable + "=" + strings.Replace(c.address, "PORT", fmt.Sprint(ports[0]), 1)},
		})
		if err != nil || output.String() != c.want+" <nil>\n" {
			t.Errorf("%s: bound %q, %v; want %s", c.address, output.String(), err, c.want)
		}
	}
}

func TestAChildRunsAndIsReportedWhereTheFilterIsRefused(t *testing.T) {
	if os.Getenv(nestedVariable) != "" {
		err := Run(t.Context(), Spec{Path: "/bin/sh", Args: []string{"-c", ":"}, Exposed: func(reason error) { fmt.Println("exposed:", reason) }})
		if err != nil {
			t.Fatal(err)
		}
		return
	}
	// The kernel allows a process one such filter, so it refuses the inner one.
	var output bytes.Buffer
	err := Run(t.Context(), Spec{
		Path: os.Args[0], Args: []string{"-test.run=" + t.Name()}, Env: []string{nestedVariable + "=1"}, Output: &output,
		Exposed: func(reason error) { t.Errorf("exposed: %v", reason) },
	})
	if err != nil || !strings.Contains(output.String(), "exposed: the kernel refused") {
		t.Errorf("got %q, %v", output.String(), err)
	}
}
