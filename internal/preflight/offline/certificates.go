package offline

import (
	"crypto/x509"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/samber/lo"

	"provisioner/internal/assets"
	"provisioner/internal/certificates"
	"provisioner/internal/preflight"
)

// Clocks that differ by less than this have caught up by the time a machine boots.
const clockSkew = 5 * time.Minute

type certificateFile struct {
	name string
	*x509.Certificate
}

// clusterCertificates returns each of the cluster's own certificates once, and a
// warning for each file of them that cannot be read.
func clusterCertificates(a *assets.Assets) (all []certificateFile, unreadable []preflight.Finding) {
	for _, name := range slices.Sorted(maps.Keys(a.Files)) {
		if path.Dir(name) != "tls" || path.Ext(name) != ".crt" || len(a.Files[name]) == 0 {
			continue
		}
		parsed, err := certificates.Parse(a.Files[name])
		if err != nil {
			unreadable = append(unreadable, finding(preflight.Warning, "", "%s: %v", a.Place(name), err))
		}
		for _, certificate := range parsed {
			all = append(all, certificateFile{name, certificate})
		}
	}
	return lo.UniqBy(all, func(c certificateFile) string { return string(c.Raw) }), unreadable
}

func checkCertificates(a *assets.Assets, now time.Time, bootstrapTimeout time.Duration) []preflight.Finding {
	all, findings := clusterCertificates(a)
	if len(all) == 0 {
		return append(findings, finding(preflight.Warning, "", "%s holds no certificate below tls/, so none could be checked", assets.BootstrapFile))
	}
	stamp := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	first := slices.MinFunc(all, func(x, y certificateFile) int { return x.NotAfter.Compare(y.NotAfter) })
	switch left := first.NotAfter.Sub(now); {
	case left <= 0:
		expired := lo.CountBy(all, func(c certificateFile) bool { return !c.NotAfter.After(now) })
		findings = append(findings, finding(preflight.Failure, "Some last only 24 hours. "+regenerate,
			"%s in %s expired at %s, %s ago (expired: %d of %d certificates)",
			first.name, assets.BootstrapFile, stamp(first.NotAfter), (-left).Round(time.Second), expired, len(all)))
	case left < bootstrapTimeout:
		findings = append(findings, finding(preflight.Warning, "Bootstrap fails if it is not done by then; new assets last 24 hours.",
			"%s in %s expires at %s, in %s, and bootstrap may take %s",
			first.name, assets.BootstrapFile, stamp(first.NotAfter), left.Round(time.Second), bootstrapTimeout))
	}
	if last := slices.MaxFunc(all, func(x, y certificateFile) int { return x.NotBefore.Compare(y.NotBefore) }); last.NotBefore.Sub(now) > clockSkew {
		findings = append(findings, finding(preflight.Warning, "Check this machine's clock, and that of the one that generated the assets.",
			"%s in %s is not valid until %s, and it is now %s", last.name, assets.BootstrapFile, stamp(last.NotBefore), stamp(now)))
	}
	return findings
}

// checkGenerations finds files from another run of openshift-install than
// bootstrap.ign. Each run makes new CAs, even if it keeps the infrastructure ID.
// That metadata.json belongs to bootstrap.ign is settled by cluster.Describe.
func checkGenerations(a *assets.Assets) []preflight.Finding {
	var findings []preflight.Finding
	mismatch := func(severity preflight.Severity, file, sign string) {
		findings = append(findings, finding(severity, "Put back the file that was generated with "+assets.BootstrapFile+". Or: "+regenerate,
			"%s is from another generation of the assets than %s: %s", file, assets.BootstrapFile, sign))
	}
	if state := a.State.Cluster; state.InfraID != "" && state.InfraID != a.Metadata.InfraID {
		mismatch(preflight.Failure, assets.StateFile, "it is for "+state.InfraID+", not "+a.Metadata.InfraID)
	} else if state.UUID != "" && a.Metadata.ClusterID != "" && state.UUID != a.Metadata.ClusterID {
		mismatch(preflight.Failure, assets.StateFile, "its cluster UUID is not the one in "+assets.MetadataFile)
	}

	own, _ := clusterCertificates(a)
	// People add CAs of their own to these files, so one of the cluster's is enough.
	foreign := func(bundle []byte) bool {
		trusted, err := certificates.Parse(bundle)
		return err == nil && len(own) > 0 && !slices.ContainsFunc(trusted, func(ca *x509.Certificate) bool {
			return slices.ContainsFunc(own, func(c certificateFile) bool { return c.Equal(ca) })
		})
	}
	for _, name := range []string{assets.MasterFile, assets.WorkerFile} {
		// The cluster gives its workers a copy of its own.
		if severity := lo.Ternary(name == assets.MasterFile, preflight.Failure, preflight.Warning); foreign(a.PointerCAs[name]) {
			mismatch(severity, name, "a machine would not trust this cluster's machine config server")
		}
	}
	if foreign(a.KubeconfigCAs) {
		mismatch(preflight.Failure, assets.KubeconfigFile, "it does not trust this cluster's API, so bootstrap could never be seen to complete")
	}
	return findings
}
