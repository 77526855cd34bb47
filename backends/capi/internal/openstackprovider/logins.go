package openstackprovider

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "provisioner/backends/capi/internal/openstackprovider/v1alpha1"
	"provisioner/internal/model"
	"provisioner/internal/openstack"
)

// logins keeps one session for each cluster, until its credentials change.
type logins struct {
	reader    client.Reader
	options   Options
	byCluster sync.Map // of client.ObjectKey to *login
}

type login struct {
	mu      sync.Mutex
	from    origin
	session *openstack.Session
}

// origin is one version of a Secret's entry. The zero value is the environment.
type origin struct {
	secret         types.UID
	version, entry string
}

// cloud returns the cluster's place in OpenStack.
func (l *logins) cloud(ctx context.Context, c *api.OpenStackCluster) (*openstack.Cloud, error) {
	var from origin
	load := func() (*openstack.Credentials, error) { return openstack.CredentialsFromVariables(l.options.Getenv) }
	if ref := c.Spec.IdentityRef; ref != nil {
		var secret corev1.Secret
		if err := l.reader.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: ref.Name}, &secret); err != nil {
			return nil, fmt.Errorf("read the credentials: %w", err)
		}
		from = origin{secret.UID, secret.ResourceVersion, ref.CloudName}
		load = func() (*openstack.Credentials, error) {
			return openstack.CredentialsFromSecret(ref.CloudName, secret.Data)
		}
	}

	stored, _ := l.byCluster.LoadOrStore(client.ObjectKeyFromObject(c), &login{})
	current := stored.(*login)
	current.mu.Lock()
	defer current.mu.Unlock()
	if current.session == nil || current.from != from {
		credentials, err := load()
		if err != nil {
			return nil, err
		}
		if current.session, err = openstack.Login(ctx, credentials, l.options.Log, l.options.Secrets); err != nil {
			return nil, err
		}
		current.from = from
	}
	account, _ := current.session.Account(ctx) // known since the login
	// Elsewhere it would build a second cluster, or find nothing to delete.
	if c.Spec.Account != "" && account != c.Spec.Account {
		return nil, model.Refuse("the credentials are for %s, and the cluster is in %s", account, c.Spec.Account)
	}
	return current.session.Cluster(c.Spec.InfraID)
}

func (l *logins) forget(cluster client.ObjectKey) { l.byCluster.Delete(cluster) }
