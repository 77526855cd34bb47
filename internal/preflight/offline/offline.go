// Package offline holds the preflight checks that need no cloud.
package offline

import (
	"context"
	"fmt"
	"time"

	"provisioner/internal/assets"
	"provisioner/internal/cluster"
	"provisioner/internal/document"
	"provisioner/internal/preflight"
	"provisioner/internal/shim"
)

const regenerate = "Generate the assets again in an empty directory. If any of this cluster was built, destroy it first."

// ProblemChecks reports the problems that did not stop the description.
func ProblemChecks(problems document.Problems) []preflight.Check {
	report := func(from document.Severity, as preflight.Severity, remedy string) func() []preflight.Finding {
		return func() (findings []preflight.Finding) {
			for _, problem := range problems.Of(from) {
				findings = append(findings, preflight.Finding{Severity: as, Message: problem.String(), Remedy: remedy})
			}
			return findings
		}
	}
	return []preflight.Check{
		check("configuration", report(document.Warning, preflight.Warning, "")),
		check("unknown-fields", report(document.Unknown, preflight.Failure,
			"Correct or remove the field. If the cluster can do without it, pass --skip-preflight unknown-fields.")),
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
	limit := shim.EC2
	if a.Metadata.OpenStack != nil {
		limit = shim.Nova
	}
	if size := limit.Size(a.MasterIgnition); size > int(limit) {
		return []preflight.Finding{finding(preflight.Failure,
			"Move what was added to it into a MachineConfig manifest, and generate the assets again.",
			"%s is %d %s, and the cloud's limit on user data is %d", assets.MasterFile, size, limit.Unit(), limit)}
	}
	return nil
}
