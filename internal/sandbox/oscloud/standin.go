package oscloud

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"

	ignition "github.com/coreos/ignition/v2/config/v3_2"
	"github.com/coreos/ignition/v2/config/v3_2/types"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/vincent-petithory/dataurl"

	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/lab"
	"provisioner/internal/sandbox/sample"
)

// UserData reads a running server's user data back from Nova.
func (c *Cloud) UserData(ctx context.Context, name string) ([]byte, error) {
	named, err := c.Project.Servers(ctx, name)
	if err != nil {
		return nil, err
	}
	server, err := only(named, "server "+name, func(s servers.Server) bool { return s.Name == name })
	if err != nil {
		return nil, err
	}
	if server.Status != "ACTIVE" {
		return nil, fmt.Errorf("server %s is %s", name, server.Status)
	}
	return userData(server), nil
}

// Boot implements sandbox.Cloud.
func (c *Cloud) Boot(ctx context.Context, cluster *sample.Cluster) error {
	name := sandbox.BootstrapName(cluster)
	shim, err := c.UserData(ctx, name)
	if err != nil {
		return err
	}
	err = sandbox.FollowShim(cluster, shim, func(source string, header http.Header) ([]byte, error) {
		return c.fetchImage(ctx, source, header)
	})
	if err != nil {
		return err
	}
	return checkShimExtras(shim, name, c.front.ca.Cert)
}

// fetchImage has only the shim's own headers to log in with.
func (c *Cloud) fetchImage(ctx context.Context, source string, header http.Header) ([]byte, error) {
	rest, ours := strings.CutPrefix(source, c.URL(lab.Glance)+"/")
	if !ours {
		return nil, errors.New("it is not in the catalog's public Glance")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+c.lab.Address(lab.Glance)+"/"+rest, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	reply, err := c.lab.Transport().RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the reply is %s", reply.Status)
	}
	return io.ReadAll(reply.Body)
}

// checkShimExtras checks what a shim needs on OpenStack alone.
func checkShimExtras(shim []byte, hostname string, ca []byte) error {
	config, _, err := ignition.ParseCompatibleVersion(shim)
	if err != nil {
		return err
	}
	holds := func(r types.Resource, want []byte) bool {
		if r.Source == nil {
			return false
		}
		decoded, err := dataurl.DecodeString(*r.Source)
		return err == nil && bytes.Equal(bytes.TrimSpace(decoded.Data), bytes.TrimSpace(want))
	}
	if !slices.ContainsFunc(config.Ignition.Security.TLS.CertificateAuthorities, func(r types.Resource) bool { return holds(r, ca) }) {
		return errors.New("the shim does not trust the cloud's CA")
	}
	for name, want := range map[string][]byte{"/etc/hostname": []byte(hostname), "/opt/openshift/tls/cloud-ca-cert.pem": ca} {
		if !slices.ContainsFunc(config.Storage.Files, func(f types.File) bool { return f.Path == name && holds(f.Contents, want) }) {
			return fmt.Errorf("the shim's %s is missing or wrong", name)
		}
	}
	return nil
}

// Judge implements sandbox.Cloud.
func (c *Cloud) Judge(ctx context.Context, cluster *sample.Cluster) error {
	want, err := expect(cluster)
	if err != nil {
		return err
	}
	// Listing everything is dear, and pointless while a server is on its way.
	started, err := c.Project.Servers(ctx, cluster.InfraID+"-master")
	if err != nil {
		return err
	}
	if active := where(started, func(s servers.Server) bool { return s.Status == "ACTIVE" }); len(active) < len(want.masters) {
		return fmt.Errorf("%d of %d control-plane servers are active", len(active), len(want.masters))
	}
	contents, err := c.Project.Contents(ctx)
	if err != nil {
		return err
	}
	return judge(want, contents)
}

// Populate implements sandbox.Cloud.
func (c *Cloud) Populate(ctx context.Context, cluster *sample.Cluster) error {
	want, err := expect(cluster)
	if err != nil {
		return err
	}
	return runCluster(ctx, c.Project, want)
}

// clusterServers returns the cluster's active servers.
func (c *Cloud) clusterServers(ctx context.Context, cluster *sample.Cluster) ([]servers.Server, error) {
	named, err := c.Project.Servers(ctx, cluster.InfraID)
	return where(named, func(s servers.Server) bool {
		return s.Metadata["openshiftClusterID"] == cluster.InfraID && s.Status == "ACTIVE"
	}), err
}

// Running implements sandbox.Cloud.
func (c *Cloud) Running(ctx context.Context, cluster *sample.Cluster) (names []string, err error) {
	active, err := c.clusterServers(ctx, cluster)
	for _, server := range active {
		names = append(names, server.Name)
	}
	return names, err
}

// Machines implements sandbox.Cloud.
func (c *Cloud) Machines(ctx context.Context, cluster *sample.Cluster) ([]sandbox.Machine, error) {
	contents, err := c.Project.Contents(ctx)
	if err != nil {
		return nil, err
	}
	var machines []sandbox.Machine
	for _, server := range contents.Servers {
		if server.Metadata["openshiftClusterID"] == cluster.InfraID {
			machines = append(machines, describeMachine(contents, server))
		}
	}
	return machines, nil
}

func describeMachine(contents *lab.Contents, server servers.Server) sandbox.Machine {
	m := sandbox.Machine{ID: server.ID, Name: server.Name}
	for _, port := range contents.Ports {
		if port.DeviceID != server.ID {
			continue
		}
		for _, fixed := range port.FixedIPs {
			address := netip.MustParseAddr(fixed.IPAddress)
			m.Addresses = append(m.Addresses, address)
			// The jump host stands in the machine's own network.
			neighbour := node{address: address}
			m.SSHOpen = m.SSHOpen || admits(contents.Groups, node{groups: port.SecurityGroups}, "ingress", neighbour, flow{protocol: tcp, first: 22, last: 22})
		}
		for _, floating := range contents.FloatingIPs {
			if floating.PortID == port.ID {
				m.Addresses = append(m.Addresses, netip.MustParseAddr(floating.FloatingIP))
			}
		}
	}
	return m
}

// PlayConsoles implements sandbox.Cloud. Nova still decides whether to answer.
func (c *Cloud) PlayConsoles(console func(machine string) string) {
	c.Faults().Inject(faults.Rewrite(func(call faults.Call, body []byte) []byte {
		if call.Status != http.StatusOK {
			return body
		}
		server, err := servers.Get(context.Background(), c.Project.Compute, path.Base(path.Dir(call.URL))).Extract()
		if err != nil {
			return body
		}
		played, _ := json.Marshal(map[string]string{"output": console(server.Name)}) // strings cannot fail
		return played
	}), faults.Action(consoleAction))
}
