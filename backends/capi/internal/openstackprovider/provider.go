// Package openstackprovider is a Cluster API infrastructure provider for
// OpenStack. The cloud is its only memory: it finds what it made by name and
// infra ID, so it survives a crash and the loss of every object's status.
package openstackprovider

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	api "provisioner/backends/capi/internal/openstackprovider/v1alpha1"
	"provisioner/internal/redact"
)

const (
	// A deletion holds its worker until the cloud has finished.
	workers       = 32
	coreKindsWait = 2 * time.Minute
	shutdownWait  = 5 * time.Second
)

var (
	//go:embed crds/infrastructure.provisioner.internal_openstackclusters.yaml
	clusterCRD string
	//go:embed crds/infrastructure.provisioner.internal_openstackmachines.yaml
	machineCRD string
)

// Components returns the provider's CRDs as one YAML stream.
func Components() []byte { return []byte(clusterCRD + machineCRD) }

// Options are the settings of one controller process.
type Options struct {
	Kubeconfig string
	// HealthAddress is where /healthz and /readyz answer, if it is set.
	HealthAddress string
	// Getenv holds the credentials for clusters that name no Secret.
	Getenv  func(string) string
	Log     *slog.Logger
	Secrets *redact.Set
}

// Run reconciles until ctx ends. It holds no lease: run one for each plane.
func Run(ctx context.Context, options Options) error {
	log := logr.FromSlogHandler(options.Log.Handler())
	ctrllog.SetLogger(log)
	connection, err := clientcmd.BuildConfigFromFlags("", options.Kubeconfig)
	if err != nil {
		return err
	}
	connection.QPS = -1 // the API server does the limiting
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	m, err := manager.New(connection, manager.Options{
		Scheme: scheme, Logger: log,
		Metrics:                 metrics.Options{BindAddress: "0"},
		HealthProbeBindAddress:  options.HealthAddress,
		Controller:              config.Controller{MaxConcurrentReconciles: workers},
		GracefulShutdownTimeout: new(shutdownWait),
	})
	if err != nil {
		return err
	}
	// Reads bypass the cache: a stale one could miss a pause, and a cache of
	// Secrets would hold every Secret of the plane.
	direct, err := client.New(connection, client.Options{Scheme: scheme, Mapper: m.GetRESTMapper(), HTTPClient: m.GetHTTPClient()})
	if err != nil {
		return err
	}
	if err := awaitCoreKinds(ctx, m.GetRESTMapper()); err != nil {
		return err
	}
	shared := &controller{Client: direct, logins: &logins{reader: direct, options: options}, secrets: options.Secrets}
	if err := cmp.Or(
		(&clusterController{shared}).register(m), (&machineController{controller: shared}).register(m),
		m.AddHealthzCheck("ping", healthz.Ping), m.AddReadyzCheck("ping", healthz.Ping),
	); err != nil {
		return err
	}
	return m.Start(ctx)
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, cmp.Or(corev1.AddToScheme(scheme), clusterv1.AddToScheme(scheme), api.AddToScheme(scheme))
}

// awaitCoreKinds allows for a core provider that is being installed at the same
// time. A watch would look for a missing kind only every ten seconds.
func awaitCoreKinds(ctx context.Context, mapper meta.RESTMapper) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, coreKindsWait, true, func(context.Context) (bool, error) {
		for _, kind := range []string{clusterv1.ClusterKind, coreMachineKind} {
			if _, last = mapper.RESTMapping(clusterv1.GroupVersion.WithKind(kind).GroupKind(), clusterv1.GroupVersion.Version); last != nil {
				return false, nil //nolint:nilerr // reported at the deadline
			}
		}
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("wait for Cluster API's own kinds: %w", cmp.Or(last, err))
	}
	return nil
}
