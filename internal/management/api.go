package management

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"runtime"
	"strconv"

	"github.com/google/renameio/v2"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"provisioner/internal/kube"
	"provisioner/internal/process"
)

const kubeconfigName = "management"

// startAPI starts etcd and kube-apiserver, closed to all who lack a certificate.
func (p *Plane) startAPI(ctx context.Context, apiPort int) error {
	ports, err := process.FreePorts(3)
	if err != nil {
		return err
	}
	if apiPort == 0 {
		apiPort = ports[2]
	}
	if err := p.writeCredentials(apiPort); err != nil {
		return err
	}
	if p.etcd, err = p.start(p.etcdSpec(ports[0], ports[1])); err != nil {
		return err
	}
	// kube-apiserver sleeps for a second if its first connection is refused.
	if err := p.etcd.WaitReady(ctx, func(ctx context.Context) error { return dial(ctx, ports[0]) }); err != nil {
		return p.explainEtcd(err)
	}
	if p.apiServer, err = p.start(p.apiServerSpec(apiPort, ports[0])); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func(etcd *process.Process) {
		select {
		case <-etcd.Done():
			cancel()
		case <-ctx.Done():
		}
	}(p.etcd)
	err = p.apiServer.WaitReady(ctx, p.probeAPI)
	if died := p.etcd.Err(); died != nil {
		return p.explainEtcd(died)
	}
	return err
}

// probeAPI asks for what installing a provider needs. The whole of /readyz also
// waits for the likes of Service addresses, and takes a second or two more.
func (p *Plane) probeAPI(ctx context.Context) error {
	for _, check := range []string{"poststarthook/crd-informer-synced", "informer-sync"} {
		if _, err := p.Client.Raw(ctx, "/readyz/"+check); err != nil {
			return fmt.Errorf("%s: %w", check, err)
		}
	}
	return nil
}

func (p *Plane) explainEtcd(err error) error {
	return fmt.Errorf("%w\nif its data is damaged, move %s away: clusters are found again from the cloud", err, etcdDir(p.config.Dir))
}

func (p *Plane) etcdSpec(clientPort, peerPort int) process.Spec {
	ca, certificate, key := p.path("pki", "etcd-ca.crt"), p.path("pki", "etcd.crt"), p.path("pki", "etcd.key")
	// Our environment is withheld, since a stray ETCD_* variable is fatal.
	env := []string{}
	if runtime.GOARCH != "amd64" {
		env = append(env, "ETCD_UNSUPPORTED_ARCH="+runtime.GOARCH)
	}
	return process.Spec{Name: "etcd", Path: p.config.Etcd, Env: env, Args: []string{
		"--data-dir=" + etcdDir(p.config.Dir),
		"--listen-client-urls=" + loopbackURL(clientPort), "--advertise-client-urls=" + loopbackURL(clientPort),
		"--listen-peer-urls=" + loopbackURL(peerPort), "--initial-advertise-peer-urls=" + loopbackURL(peerPort),
		"--initial-cluster=default=" + loopbackURL(peerPort),
		"--client-cert-auth", "--trusted-ca-file=" + ca, "--cert-file=" + certificate, "--key-file=" + key,
		"--peer-client-cert-auth", "--peer-trusted-ca-file=" + ca, "--peer-cert-file=" + certificate, "--peer-key-file=" + key,
		// A lone member still waits out an election before it serves.
		"--heartbeat-interval=40", "--election-timeout=200",
		"--logger=zap",
	}}
}

func (p *Plane) apiServerSpec(port, etcdPort int) process.Spec {
	return process.Spec{Name: "kube-apiserver", Path: p.config.APIServer, Env: []string{}, Args: []string{
		"--etcd-servers=" + loopbackURL(etcdPort), "--etcd-cafile=" + p.path("pki", "etcd-ca.crt"),
		"--etcd-certfile=" + p.path("pki", "etcd.crt"), "--etcd-keyfile=" + p.path("pki", "etcd.key"),
		"--bind-address=127.0.0.1", "--secure-port=" + strconv.Itoa(port),
		// With these two it needs no default route.
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.0.0.0/24",
		"--cert-dir=" + p.path("pki"),
		"--tls-cert-file=" + p.path("pki", "api.crt"), "--tls-private-key-file=" + p.path("pki", "api.key"),
		// Whoever has a certificate owns the plane, so there are no roles to check.
		"--client-ca-file=" + p.path("pki", "ca.crt"), "--anonymous-auth=false", "--authorization-mode=AlwaysAllow",
		"--service-account-issuer=https://localhost",
		"--service-account-key-file=" + p.path("pki", "accounts.key"),
		"--service-account-signing-key-file=" + p.path("pki", "accounts.key"),
		"--disable-admission-plugins=ServiceAccount", "--enable-priority-and-fairness=false", "--profiling=false",
	}}
}

func (p *Plane) writeCredentials(apiPort int) error {
	if err := os.MkdirAll(p.path("pki"), 0o700); err != nil {
		return err
	}
	var err error
	if p.authority, err = loadAuthority(p.path("pki", "ca.pem")); err != nil {
		return err
	}
	// etcd has its own authority, so that a kubeconfig does not open it.
	etcdAuthority, err := loadAuthority(p.path("pki", "etcd-ca.pem"))
	if err != nil {
		return err
	}
	etcd, etcdErr := etcdAuthority.issue(pkix.Name{CommonName: "etcd"}, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	api, apiErr := p.authority.issue(pkix.Name{CommonName: "kube-apiserver"}, x509.ExtKeyUsageServerAuth)
	accounts, accountsErr := sign(&x509.Certificate{}, nil)
	admin, adminErr := p.authority.issue(pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}}, x509.ExtKeyUsageClientAuth)
	err = errors.Join(etcdErr, apiErr, accountsErr, adminErr,
		etcd.write(p.path("pki", "etcd")), api.write(p.path("pki", "api")), accounts.write(p.path("pki", "accounts")),
		os.WriteFile(p.path("pki", "ca.crt"), p.authority.certificate, 0o600),
		os.WriteFile(p.path("pki", "etcd-ca.crt"), etcdAuthority.certificate, 0o600))
	if err != nil {
		return err
	}
	return p.writeKubeconfig(apiPort, admin)
}

func (p *Plane) writeKubeconfig(port int, admin credential) error {
	config := clientcmdapi.NewConfig()
	config.Clusters[kubeconfigName] = &clientcmdapi.Cluster{Server: loopbackURL(port), CertificateAuthorityData: p.authority.certificate}
	config.AuthInfos[kubeconfigName] = &clientcmdapi.AuthInfo{ClientCertificateData: admin.certificate, ClientKeyData: admin.key}
	config.Contexts[kubeconfigName] = &clientcmdapi.Context{Cluster: kubeconfigName, AuthInfo: kubeconfigName}
	config.CurrentContext = kubeconfigName
	text, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	rest, err := clientcmd.NewDefaultClientConfig(*config, nil).ClientConfig()
	if err != nil {
		return err
	}
	if p.Client, err = kube.NewClient(rest); err != nil {
		return err
	}
	return renameio.WriteFile(p.Kubeconfig(), text, 0o600)
}

// formerPort returns the port in the last run's kubeconfig, or zero.
func (p *Plane) formerPort() int {
	config, err := clientcmd.LoadFromFile(p.Kubeconfig())
	if err != nil || config.Clusters[kubeconfigName] == nil {
		return 0
	}
	server, err := url.Parse(config.Clusters[kubeconfigName].Server)
	if err != nil {
		return 0
	}
	port, _ := strconv.Atoi(server.Port()) // zero if there is none
	return port
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func loopbackURL(port int) string { return "https://" + loopback(port) }

func dial(ctx context.Context, port int) error {
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", loopback(port))
	if err != nil {
		return err
	}
	return connection.Close()
}
