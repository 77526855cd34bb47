// Package offline holds the preflight checks that need no cloud.
package offline

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/document"
	"provisioner/internal/preflight"
	"provisioner/internal/shim"
)

const regenerate = "Generate the assets again in an empty directory. If any of this cluster was built, destroy it first."

// ProblemChecks reports the problems that did not stop the description.
func ProblemChecks(problems document.Problems) []preflight.Check {
	report := func(name string, from document.Severity, as preflight.Severity, remedy string) preflight.Check {
		convert := func(p document.Problem, _ int) preflight.Finding { return finding(as, remedy, "%s", p) }
		return check(name, func() []preflight.Finding { return lo.Map(problems.Of(from), convert) })
	}
	return []preflight.Check{
		report("configuration", document.Warning, preflight.Warning, ""),
		report("unknown-fields", document.Unknown, preflight.Failure,
			"Correct or remove the field. If the cluster can do without it, pass --skip-preflight unknown-fields."),
	}
}

// AssetChecks returns the checks of an asset directory. The certificates must
// last from now until bootstrap's timeout.
func AssetChecks(a *assets.Assets, now time.Time, bootstrapTimeout time.Duration) []preflight.Check {
	return []preflight.Check{
		check("certificates", func() []preflight.Finding { return checkCertificates(a, now, bootstrapTimeout) }),
		check("generations", func() []preflight.Finding { return checkGenerations(a) }),
		check("manual-credentials", func() []preflight.Finding { return checkManualCredentials(a) }),
		check("user-data", func() []preflight.Finding { return checkUserData(a) }),
		{Name: "leftover-manifests", Run: func(context.Context) ([]preflight.Finding, error) { return checkLeftovers(a) }},
		{Name: "install-config", Run: func(context.Context) ([]preflight.Finding, error) { return checkInstallConfig(a) }},
	}
}

// ShimCheck stands in for a cloud's own check of the shim. It knows neither the
// real address nor the cloud's CA, so what it refuses is surely too large.
// Without a description it finds nothing.
func ShimCheck(d *cluster.Description) preflight.Check {
	if d == nil {
		return check("shim", func() []preflight.Finding { return nil })
	}
	spec := shim.For(d, nil)
	spec.Source = "https://bootstrap.example.com/bootstrap.ign"
	return shim.Check(spec)
}

func check(name string, run func() []preflight.Finding) preflight.Check {
	return preflight.Check{Name: name, Run: func(context.Context) ([]preflight.Finding, error) { return run(), nil }}
}

func finding(severity preflight.Severity, remedy, format string, args ...any) preflight.Finding {
	return preflight.Finding{Severity: severity, Message: fmt.Sprintf(format, args...), Remedy: remedy}
}

func checkUserData(a *assets.Assets) []preflight.Finding {
	limit := lo.Ternary(a.Metadata.OpenStack != nil, shim.Nova, shim.EC2)
	if size := limit.Size(a.MasterIgnition); size > int(limit) {
		return []preflight.Finding{finding(preflight.Failure,
			"Move what was added to it into a MachineConfig manifest, and generate the assets again.",
			"%s is %d %s, and the cloud's limit on user data is %d", assets.MasterFile, size, limit.Unit(), limit)}
	}
	return nil
}
