package capi

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"provisioner/backends"
	"provisioner/internal/kube"
	"provisioner/internal/management"
	"provisioner/internal/model"
	"provisioner/internal/progress"
	"provisioner/internal/redact"
	"provisioner/internal/workdir"
)

const placementVersion = 1

// placement is the record that a cluster's objects live in an existing
// management cluster. Without it, a later command that lacks the flag would
// sweep the cloud while the controllers rebuild it.
type placement struct {
	Version    int    `json:"version"`
	Kubeconfig string `json:"kubeconfig"`
}

func (b *Backend) placementPath() string {
	return filepath.Join(b.job.DataDir, "management-cluster.json")
}

// locate settles which management plane holds the cluster, from local files.
func (b *Backend) locate() error {
	if b.namespace != "" {
		return nil
	}
	if b.external() && management.HasData(b.planeDir()) {
		return model.Refuse("this cluster was begun on a management plane of its own; leave out --management-kubeconfig")
	}
	if !b.external() {
		var recorded placement
		if _, err := workdir.ReadJSON(b.placementPath(), placementVersion, &recorded); err != nil {
			return model.Refuse("%w; give --management-kubeconfig", err)
		}
		b.options.Kubeconfig = recorded.Kubeconfig
	}
	b.namespace = guestsNamespace
	if b.external() {
		b.namespace += "-" + strings.ToLower(b.infraID())
	}
	return nil
}

func (b *Backend) remember() error {
	if err := b.locate(); err != nil || !b.external() {
		return err
	}
	path, err := filepath.Abs(b.options.Kubeconfig)
	if err != nil {
		return err
	}
	return workdir.WriteJSON(b.placementPath(), placement{placementVersion, path})
}

// connectExternal makes the client, if the cluster is in an existing management cluster.
func (b *Backend) connectExternal() error {
	if err := b.locate(); err != nil || !b.external() || b.client != nil {
		return err
	}
	config, err := readKubeconfig(b.options.Kubeconfig)
	if err == nil {
		b.job.Secrets.Add(config.BearerToken, config.Password)
		b.server = config.Host
		if address, err := url.Parse(config.Host); err == nil && address.Host != "" {
			b.server = address.Host + strings.TrimSuffix(address.Path, "/") // without any password
		}
		b.client, err = kube.NewClient(config)
	}
	if err != nil {
		return model.Refuse("read the management kubeconfig %s: %w; name another with --management-kubeconfig",
			b.options.Kubeconfig, redact.KubeconfigError(err))
	}
	return nil
}

// readKubeconfig avoids the deferred loader, which for an empty file falls back
// to the cluster that we happen to run in.
func readKubeconfig(path string) (*rest.Config, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, err
	}
	return clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
}

// checkManagementCluster lets the providers' own schemas and webhooks judge a
// dry run of the cluster's objects.
func (b *Backend) checkManagementCluster(ctx context.Context) error {
	if _, err := b.client.Raw(ctx, "/version"); err != nil {
		return model.AsConfigError(fmt.Errorf("the management cluster of %s does not answer: %w", b.options.Kubeconfig, err))
	}
	for _, kind := range []schema.GroupVersionKind{clusterKind, machineKind, b.kinds.Cluster, b.kinds.Machine} {
		if err := b.checkServed(ctx, kind); err != nil {
			return &backends.ConfigError{Err: err}
		}
	}
	manifests, err := b.platform.Render()
	if err != nil {
		return err
	}
	for _, o := range slices.Concat(b.clusterObjects(manifests), b.machineObjects(manifests.Bootstrap)) {
		o.SetNamespace(metav1.NamespaceDefault) // ours may not exist yet
		if err := b.checkDryRun(ctx, o); err != nil {
			return err
		}
	}
	return b.checkIdentity(ctx, manifests)
}

func (b *Backend) checkServed(ctx context.Context, kind schema.GroupVersionKind) error {
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	crd, err := b.client.Get(ctx, kube.Ref(management.CRDKind, "", resource.GroupResource().String()))
	if apierrors.IsForbidden(err) {
		return nil // the dry run will tell
	} else if err != nil || management.Serves(crd, kind.Version) {
		return err
	}
	provider := b.kinds.Provider
	if kind.Group == coreVersion.Group {
		provider = management.CoreName
	}
	if crd != nil && slices.ContainsFunc(kube.Items(crd.Object, "spec", "versions"), func(v kube.Fields) bool { return kube.Bool(v, "served") }) {
		return fmt.Errorf("the management cluster's %s provider does not serve %s in version %s; upgrade it, as with `clusterctl upgrade`",
			provider, kind.Kind, kind.Version)
	}
	return fmt.Errorf("the management cluster lacks the %s provider (no %s); install it with `provisioner providers add %[1]s`, or with `clusterctl init`",
		provider, kind.Kind)
}

func (b *Backend) checkDryRun(ctx context.Context, o *Object) error {
	switch err := b.client.DryRun(ctx, o); {
	case err == nil:
	case strings.Contains(err.Error(), "BootstrapFormatIgnition"):
		return model.Refuse("the management cluster's %s provider has its Ignition feature gate off; install it again with "+
			"EXP_BOOTSTRAP_FORMAT_IGNITION=true, or add BootstrapFormatIgnition=true to its --feature-gates", b.kinds.Provider)
	case strings.Contains(err.Error(), "field not declared in schema"):
		return model.Refuse("the management cluster's provider is too old for this %s: %w; upgrade it, as with `clusterctl upgrade`",
			o.GetKind(), err)
	case strings.Contains(err.Error(), "failed calling webhook"):
		return model.Refuse("the controller for %s does not answer: %w; see that it runs", o.GetKind(), err)
	default: // what else can fail depends on the namespace, or on an image yet to be copied
		b.job.Log.Warn("the management cluster refused a dry run of " + kube.Name(o) + ": " + err.Error())
	}
	return nil
}

func (b *Backend) checkOwner(ctx context.Context, infraCluster *Object) error {
	if !b.external() || infraCluster == nil {
		return nil
	}
	err := b.workarounds.CheckOwner(ctx, infraCluster)
	if errors.Is(err, ErrForeign) {
		return model.Refuse("%w; use credentials for the controllers' account, or have them remove what they made with "+
			"`kubectl --kubeconfig %s -n %s delete cluster %s` and choose another --identity",
			err, b.options.Kubeconfig, b.namespace, b.infraID())
	}
	return err
}

const leaseName = "provisioner"

var errLockLost = errors.New("lost the cluster's lock, since the management cluster did not let us renew it; " +
	"see that it answers and run the same command again")

// Place is the address of an existing management cluster.
func (b *Backend) Place() (string, error) {
	if err := b.connectExternal(); err != nil {
		return "", err
	}
	return b.server, nil
}

// Lock takes the cluster's Lease in an existing management cluster. Nobody can
// lock a namespace that is missing or going: Provision locks the one that it makes.
func (b *Backend) Lock(ctx context.Context, directory string, lost func(error)) error {
	if place, err := b.Place(); err != nil || place == "" {
		return err
	}
	host, _ := os.Hostname() // it is only for people
	b.holder, b.lost = fmt.Sprintf("%s:%s (%s)", host, b.job.DataDir, directory), lost
	err := b.takeLease(ctx)
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return err
}

// takeLease acts in the name of the directory, which has a lock of its own. A
// Lease in that name is therefore a dead run's, and is ours at once.
func (b *Backend) takeLease(ctx context.Context) error {
	wait := progress.StartWait(b.job.Log, "the cluster's lock")
	defer wait.End()
	lease, err := b.client.TakeLease(ctx, b.namespace, leaseName, b.holder)
	if held, ok := errors.AsType[*kube.HeldError](err); ok {
		return model.Refuse("%w, from %s; run this one again when it has ended, or %.0f seconds after it was killed",
			backends.ErrLocked, held.Holder, kube.LeaseDuration.Seconds())
	} else if err != nil {
		return fmt.Errorf("lock the cluster in the management cluster: %w", err)
	}
	b.lease, b.unwatch = lease, context.AfterFunc(lease.Held(), func() { b.lost(errLockLost) })
	return nil
}

func (b *Backend) unlock() {
	if b.lease == nil {
		return
	}
	b.unwatch()
	if err := b.lease.Release(); err != nil {
		b.job.Log.Warn("the cluster's lock was not released, and will lapse: " + err.Error())
	}
	b.lease = nil
}
