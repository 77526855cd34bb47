package shim

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"

	"provisioner/internal/preflight"
)

// Limit is a cloud's cap on user data.
type Limit int

// The limits, in bytes.
const (
	// EC2 counts the data itself.
	EC2 Limit = 16384
	// Nova counts the data's base64 form.
	Nova Limit = 65535
)

// Size returns the size of user data as the cloud counts it.
func (l Limit) Size(data []byte) int {
	return lo.Ternary(l == Nova, base64.StdEncoding.EncodedLen(len(data)), len(data))
}

// Unit names what Size counts.
func (l Limit) Unit() string { return lo.Ternary(l == Nova, "bytes in base64", "bytes") }

// TooLargeError is a shim that the cloud would refuse.
type TooLargeError struct {
	Size  int
	Limit Limit
	// Origin is the input that takes the most room, and Percent its share.
	Origin  string
	Percent int
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("the bootstrap machine's user data is %d %s and the cloud's limit is %d; %d%% of it comes from %s",
		e.Size, e.Limit.Unit(), e.Limit, e.Percent, e.Origin)
}

// check takes the bytes that each input added to the data.
func (l Limit) check(data []byte, shares map[string]int) error {
	size := l.Size(data)
	if size <= int(l) {
		return nil
	}
	largest := slices.MaxFunc(slices.Sorted(maps.Keys(shares)), func(a, b string) int { return shares[a] - shares[b] })
	return &TooLargeError{Size: size, Limit: l, Origin: largest, Percent: shares[largest] * 100 / len(data)}
}

// Check is the preflight check "shim". The spec's source and headers stand in
// for those that are issued later, and should be no shorter.
func Check(spec Spec) preflight.Check {
	spec.Log = nil
	return preflight.Check{Name: "shim", Run: func(context.Context) ([]preflight.Finding, error) {
		_, err := Build(spec)
		if err == nil {
			return nil, nil
		}
		remedy := "Correct that input; if it is part of install-config.yaml, generate the assets again."
		if tooLarge, ok := errors.AsType[*TooLargeError](err); ok {
			remedy = "Shorten " + tooLarge.Origin + ". A CA bundle needs only the CAs of the cloud, the proxy and your registries, not a system's whole store."
		}
		return []preflight.Finding{{Severity: preflight.Failure, Message: err.Error(), Remedy: remedy}}, nil
	}}
}
