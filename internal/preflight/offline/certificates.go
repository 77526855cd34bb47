package offline

import (
	"crypto/x509"
	"maps"
	"path"
	"slices"
	"time"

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
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(a.Files)) {
		if path.Dir(name) != "tls" || path.Ext(name) != ".crt" || len(a.Files[name]) == 0 {
			continue
		}
		parsed, err := certificates.Parse(a.Files[name])
		if err != nil {
			unreadable = append(unreadable, finding(preflight.Warning, "", "%s: %v", a.Place(name), err))
		}
		for _, certificate := range parsed {
			if !seen[string(certificate.Raw)] {
				seen[string(certificate.Raw)] = true
				all = append(all, certificateFile{name, certificate})
			}
		}
	}
	return all, unreadable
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
		expired := slices.DeleteFunc(slices.Clone(all), func(c certificateFile) bool { return c.NotAfter.After(now) })
		findings = append(findings, finding(preflight.Failure, "Some last only 24 hours. "+regenerate,
			"%s in %s expired at %s, %s ago (expired: %d of %d certificates)",
			first.name, assets.BootstrapFile, stamp(first.NotAfter), (-left).Round(time.Second), len(expired), len(all)))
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
