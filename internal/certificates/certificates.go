// Package certificates reads PEM bundles.
package certificates

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
)

// Parse returns a bundle's certificates, of which there must be at least one.
// Comments and other blocks, such as keys, are left out; a damaged certificate
// is an error.
func Parse(bundle []byte) ([]*x509.Certificate, error) {
	var parsed []*x509.Certificate
	text := bytes.TrimPrefix(bundle, []byte("\ufeff"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", len(parsed)+1, err)
		}
		parsed = append(parsed, certificate)
	}
	// pem.Decode passes over a block that it cannot read.
	if begun := bytes.Count(bundle, []byte("-----BEGIN CERTIFICATE-----")); begun > len(parsed) {
		return nil, fmt.Errorf("%d of its %d certificates cannot be read: cut short, indented or not base64", begun-len(parsed), begun)
	}
	if len(parsed) == 0 {
		return nil, errors.New("it holds no PEM certificate")
	}
	return parsed, nil
}
