package management

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"k8s.io/client-go/util/keyutil"
)

const certificateYears = 10

// credential is a certificate and its key, as PEM.
type credential struct{ certificate, key []byte }

// authority signs the certificates of one plane. It is kept, so that a
// kubeconfig stays good across restarts.
type authority struct {
	credential
	parsed tls.Certificate
}

func loadAuthority(path string) (*authority, error) {
	both, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		var made credential
		made, err = sign(&x509.Certificate{
			Subject: pkix.Name{CommonName: "provisioner management plane"},
			IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}, nil)
		if both = slices.Concat(made.certificate, made.key); err == nil {
			err = renameio.WriteFile(path, both, 0o600)
		}
	}
	if err != nil {
		return nil, err
	}
	parsed, err := tls.X509KeyPair(both, both)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); remove it and a new one is made", path, err)
	}
	return &authority{credential{certificate: encodeCertificate(parsed.Certificate[0])}, parsed}, nil
}

// issue returns a credential for serving on loopback, being a client, or both.
func (a *authority) issue(subject pkix.Name, usage ...x509.ExtKeyUsage) (credential, error) {
	return sign(&x509.Certificate{
		Subject: subject, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: usage,
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}, &a.parsed)
}

func sign(template *x509.Certificate, issuer *tls.Certificate) (credential, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return credential{}, err
	}
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -1), time.Now().AddDate(certificateYears, 0, 0)
	parent, signer := template, crypto.PrivateKey(key)
	if issuer != nil {
		parent, signer = issuer.Leaf, issuer.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return credential{}, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return credential{encodeCertificate(der), keyPEM}, err
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// write stores the credential as base.crt and base.key.
func (c credential) write(base string) error {
	return errors.Join(os.WriteFile(base+".crt", c.certificate, 0o600), os.WriteFile(base+".key", c.key, 0o600))
}
