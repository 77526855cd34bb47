package shim

import (
	"bytes"
	"encoding/pem"
	"fmt"

	"github.com/coreos/ignition/v2/config/v3_2/types"

	"provisioner/internal/certificates"
)

// Bundle is any number of PEM certificates.
type Bundle struct {
	// Origin is the file or field that the user knows it as.
	Origin string
	PEM    []byte
}

// certificateAuthorities encodes each certificate anew as an entry of its own.
// Ignition fails the boot on text after the last certificate of an entry, and
// on two equal entries.
func certificateAuthorities(bundles []Bundle, shares map[string]int) ([]types.Resource, error) {
	var entries []types.Resource
	seen := map[string]bool{}
	for _, bundle := range bundles {
		if len(bytes.TrimSpace(bundle.PEM)) == 0 {
			continue
		}
		parsed, err := certificates.Parse(bundle.PEM)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", bundle.Origin, err)
		}
		for _, certificate := range parsed {
			if seen[string(certificate.Raw)] {
				continue
			}
			seen[string(certificate.Raw)] = true
			entry := inline(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
			shares[bundle.Origin] += len(*entry.Source)
			entries = append(entries, entry)
		}
	}
	return entries, nil
}
