package process

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
)

// EnvWithout returns our environment less the variables that begin with one of
// the prefixes. A prefix that ends in "=" names a single variable.
func EnvWithout(prefixes ...string) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
}

// FreePorts returns n different loopback ports that were free a moment ago.
// Another program can take one first: see LostPort.
func FreePorts(n int) ([]int, error) {
	ports := make([]int, n)
	for i := range ports {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, fmt.Errorf("find a free port on 127.0.0.1: %w", err)
		}
		defer listener.Close()
		ports[i] = int(listener.Addr().(*net.TCPAddr).AddrPort().Port())
	}
	return ports, nil
}

// LostPort reports whether a child's last lines say that its port was taken.
func LostPort(err error) bool {
	return err != nil && strings.Contains(strings.ToLower(err.Error()), "address already in use")
}
