package sample

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	oneDay   = 24 * time.Hour
	tenYears = 10 * 365 * oneDay
)

// KeyPair is a certificate and its private key, as PEM.
type KeyPair struct {
	Cert, Key []byte

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewCA makes a self-signed authority that is valid for ten years.
func NewCA(name string) (*KeyPair, error) {
	return issue(authority(name), nil, time.Now(), tenYears)
}

// Serving issues a server certificate for host names and addresses.
func (ca *KeyPair) Serving(hosts ...string) (*KeyPair, error) {
	return issue(server(hosts...), ca, time.Now(), tenYears)
}

func authority(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name, OrganizationalUnit: []string{"openshift"}},
		IsCA:    true, KeyUsage: x509.KeyUsageCertSign,
	}
}

func server(hosts ...string) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: hosts[0]},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

func issue(template *x509.Certificate, signer *KeyPair, from time.Time, life time.Duration) (*KeyPair, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return nil, err
	}
	if signer == nil {
		signer = &KeyPair{certificate: template, key: key}
	}
	template.NotBefore, template.NotAfter = from.Add(-time.Second), from.Add(life)
	template.KeyUsage |= x509.KeyUsageDigitalSignature
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, signer.certificate, key.Public(), signer.key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return &KeyPair{Cert: certPEM, Key: keyPEM, certificate: certificate, key: key}, nil
}

func newKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	return key, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), nil
}

// SSHKey is a private key as PEM, with its line for authorized_keys.
type SSHKey struct {
	Private    []byte
	Authorized string
}

func newSSHKey() (SSHKey, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return SSHKey{}, err
	}
	public, err := ssh.NewPublicKey(key.Public())
	if err != nil {
		return SSHKey{}, err
	}
	return SSHKey{Private: keyPEM, Authorized: strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public)))}, nil
}

// issueCertificates returns the cluster's certificates under their file names.
func issueCertificates(domain string, issued time.Time) (map[string]*KeyPair, error) {
	admin := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "system:admin", Organization: []string{"system:masters"}},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	pairs := map[string]*KeyPair{}
	for _, c := range []struct {
		name, signer string
		template     *x509.Certificate
		life         time.Duration
	}{
		{"root-ca", "", authority("root-ca"), tenYears},
		{"machine-config-server", "root-ca", server("api-int." + domain), tenYears},
		{"admin-kubeconfig-signer", "", authority("admin-kubeconfig-signer"), tenYears},
		{"admin-kubeconfig-client", "admin-kubeconfig-signer", admin, tenYears},
		{"kube-apiserver-lb-signer", "", authority("kube-apiserver-lb-signer"), tenYears},
		{"kube-apiserver-lb-server", "kube-apiserver-lb-signer", server("api." + domain), oneDay},
		{"kubelet-signer", "", authority("kubelet-signer"), oneDay},
	} {
		pair, err := issue(c.template, pairs[c.signer], issued, c.life)
		if err != nil {
			return nil, err
		}
		pairs[c.name] = pair
	}
	return pairs, nil
}
