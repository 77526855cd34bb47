package cluster

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"provisioner/internal/assets"
	"provisioner/internal/document"
	"provisioner/internal/installconfig"
)

// The roles of machines, as names spell them.
const (
	master = "master"
	worker = "worker"
)

// builder computes a description, and gathers problems instead of stopping at one.
type builder struct {
	*Description
	assets *assets.Assets
	config *installconfig.Config
	// preview is set for a bare install-config, whose MachineSets are yet to be written.
	preview bool

	masters, workers []machine
	manifests        []*document.Document
	problems         document.Problems
}

// Describe computes the description of the cluster that the assets are for. Its
// error is a model.ConfigError with every problem: see document.ProblemsOf.
func Describe(a *assets.Assets) (*Description, error) {
	identity, err := identify(a.Dir, a.Metadata)
	if err != nil {
		return nil, err
	}
	b := &builder{Description: &Description{Identity: identity}, assets: a, config: a.Config}
	b.readMachines()
	if b.oneCluster() {
		b.describe()
	}
	return b.finish()
}

// Preview describes the cluster of a bare install-config as a current
// openshift-install would name it. What only the assets can say stays empty.
func Preview(config *installconfig.Config) (*Description, error) {
	identity := Identity{InfraID: previewInfraID(config.Metadata.Name)}
	switch {
	case config.Platform.AWS != nil:
		identity.Platform, identity.Region = PlatformAWS, config.Platform.AWS.Region
	case config.Platform.OpenStack != nil:
		identity.Platform, identity.Cloud = PlatformOpenStack, cloudName(config.Platform.OpenStack.Cloud)
	}
	b := &builder{Description: &Description{Identity: identity}, assets: &assets.Assets{}, config: config, preview: true}
	b.describe()
	return b.finish()
}

// previewInfraID has x where openshift-install draws a character at random.
func previewInfraID(name string) string {
	const suffix = "-xxxxx"
	stem := regexp.MustCompile(`[^A-Za-z0-9]+`).ReplaceAllString(name, "-")
	return strings.TrimRight(stem[:min(len(stem), maxAWSInfraID-len(suffix))], "-") + suffix
}

func (b *builder) describe() {
	config := b.config
	b.Name, b.BaseDomain, b.Domain = config.Metadata.Name, config.BaseDomain, config.Domain()
	b.External = config.Publish != installconfig.PublishInternal
	b.MachineNetworks = config.MachineNetworks()
	b.TrustBundle, b.Proxy = config.AdditionalTrustBundle, config.Proxy
	switch {
	case b.Platform == PlatformAWS && config.Platform.AWS != nil:
		b.describeAWS()
	case b.Platform == PlatformOpenStack && config.Platform.OpenStack != nil:
		b.describeOpenStack()
	}
	b.compareReplicas()
}

func (b *builder) finish() (*Description, error) {
	problems := slices.Concat(lo.Uniq(b.problems), b.config.Source.Problems())
	for _, manifest := range b.manifests {
		problems = append(problems, manifest.Problems()...)
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	b.Problems = problems
	return b.Description, nil
}

// report records a problem with a file of the asset directory as a whole.
func (b *builder) report(severity document.Severity, file, format string, args ...any) {
	problem := document.Problem{File: filepath.Join(b.assets.Dir, file), Severity: severity, Message: fmt.Sprintf(format, args...)}
	b.problems = append(b.problems, problem)
}

// name returns the name of one of the cluster's resources.
func (d *Description) name(parts ...string) string { return d.InfraID + "-" + strings.Join(parts, "-") }

// oneCluster reports whether metadata.json and bootstrap.ign are of the same
// cluster. If not, destroy would look for other names than apply had built.
func (b *builder) oneCluster() bool {
	agree := true
	compare := func(what, inMetadata, inBootstrap string) {
		if inMetadata != "" && inBootstrap != "" && inMetadata != inBootstrap {
			agree = false
			b.report(document.Error, assets.MetadataFile,
				"its %s is %q, but that of %s is %q: the files are from different generations of the assets. Generate them again in an empty directory",
				what, inMetadata, assets.BootstrapFile, inBootstrap)
		}
	}
	compare("cluster name", b.Name, b.config.Metadata.Name)
	if aws := b.config.Platform.AWS; aws != nil {
		compare("platform", string(b.Platform), string(PlatformAWS))
		compare("region", b.Region, aws.Region)
		compare("domain", b.Domain, b.config.Domain())
	} else if b.config.Platform.OpenStack != nil {
		compare("platform", string(b.Platform), string(PlatformOpenStack))
	}
	for _, m := range b.masters {
		compare("infraID", b.InfraID, m.source.Text("metadata", "labels", clusterLabel))
	}
	for _, infrastructure := range b.objects("Infrastructure") {
		compare("infraID", b.InfraID, infrastructure.Text("status", "infrastructureName"))
	}
	return agree
}

func (b *builder) compareReplicas() {
	if want := *b.config.ControlPlane.Replicas; len(b.masters) > 0 && len(b.masters) != want {
		b.report(document.Warning, assets.BootstrapFile,
			"it has %d control-plane Machines, which are built, but the cluster expects the %d of controlPlane.replicas", len(b.masters), want)
	}
	if want := *b.config.Workers().Replicas; !b.preview && len(b.workers) == 0 && want > 0 {
		b.report(document.Warning, assets.BootstrapFile,
			"it has no MachineSet, so nothing will make the %d workers of the install-config", want)
	}
}

func (b *builder) pool(role string) installconfig.Pool {
	return lo.Ternary(role == master, b.config.ControlPlane, b.config.Workers())
}

// share returns how many of a pool's replicas go to the ith of n places.
func share(replicas, i, n int) int { return (replicas + n - 1 - i) / n }

// inTurn returns the value for the ith machine, or "" if there are none.
func inTurn(values []string, i int) string {
	if len(values) == 0 {
		return ""
	}
	return values[i%len(values)]
}
