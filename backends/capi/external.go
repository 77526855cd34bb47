package capi

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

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
	if b.located {
		return nil
	}
	if b.external() && management.HasData(b.planeDir()) {
		return &backends.ConfigError{Err: errors.New("this cluster was begun on a management plane of its own; leave out --management-kubeconfig")}
	}
	if !b.external() {
		var recorded placement
		if _, err := workdir.ReadJSON(b.placementPath(), placementVersion, &recorded); err != nil {
			return model.Refuse("%w; give --management-kubeconfig", err)
		}
		b.options.Kubeconfig = recorded.Kubeconfig
	}
	b.located, b.namespace = true, guestsNamespace
	if b.external() {
		b.namespace += "-" + strings.ToLower(b.infraID())
	}
	return nil
}

func (b *Backend) remember() error {
	if err := b.locate(); err != nil {
		return err
	}
	if !b.external() {
		return nil
	}
	path, err := filepath.Abs(b.options.Kubeconfig)
	if err != nil {
		return err
	}
	return workdir.WriteJSON(b.placementPath(), placement{placementVersion, path})
}

func (b *Backend) connectExternal() error {
	if b.client != nil {
		return nil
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
		return &backends.ConfigError{Err: fmt.Errorf("read the management kubeconfig %s: %w; name another with --management-kubeconfig",
			b.options.Kubeconfig, redact.KubeconfigError(err))}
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
	if err := b.connectExternal(); err != nil {
		return err
	}
	if _, err := b.client.Raw(ctx, "/version"); err != nil {
		return model.AsConfigError(fmt.Errorf("the management cluster of %s does not answer: %w", b.options.Kubeconfig, err))
	}
	kinds := b.platform.Kinds()
	for _, kind := range []schema.GroupVersionKind{clusterKind, machineKind, kinds.Cluster, kinds.Machine} {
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
		if err := b.client.DryRun(ctx, o); err != nil {
			if err := b.judgeDryRun(o, err); err != nil {
				return &backends.ConfigError{Err: err}
			}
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
	provider := b.platform.Kinds().Provider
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

func (b *Backend) judgeDryRun(o *Object, err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, "BootstrapFormatIgnition"):
		return fmt.Errorf("the management cluster's %s provider has its Ignition feature gate off; "+
			"install it again with EXP_BOOTSTRAP_FORMAT_IGNITION=true, or add BootstrapFormatIgnition=true to its --feature-gates", b.platform.Kinds().Provider)
	case strings.Contains(text, "field not declared in schema"):
		return fmt.Errorf("the management cluster's provider is too old for this %s: %w; upgrade it, as with `clusterctl upgrade`", o.GetKind(), err)
	case strings.Contains(text, "failed calling webhook"):
		return fmt.Errorf("the controller for %s does not answer: %w; see that it runs", o.GetKind(), err)
	}
	// What else can fail depends on the namespace, or on an image yet to be copied.
	b.job.Log.Warn("the management cluster refused a dry run of " + kube.Name(o) + ": " + err.Error())
	return nil
}

func (b *Backend) checkOwner(ctx context.Context, infraCluster *Object) error {
	judge, ok := b.platform.(OwnerJudge)
	if !ok || !b.external() || infraCluster == nil {
		return nil
	}
	err := judge.CheckOwner(ctx, infraCluster)
	if errors.Is(err, ErrForeign) {
		return &backends.ConfigError{Err: fmt.Errorf(
			"%w; use credentials for the controllers' account, or have them remove what they made with `kubectl --kubeconfig %s -n %s delete cluster %s` and choose another --identity",
			err, b.options.Kubeconfig, b.namespace, b.infraID())}
	}
	return err
}
