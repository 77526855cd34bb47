package offline

import (
	"crypto/x509"
	"maps"
	"slices"

	"provisioner/internal/assets"
	"provisioner/internal/certificates"
	"provisioner/internal/preflight"
)

// checkGenerations finds files from another run of openshift-install than
// bootstrap.ign. Each run makes new CAs, even if it keeps the infrastructure ID.
// That metadata.json belongs to bootstrap.ign is settled by cluster.Describe.
func checkGenerations(a *assets.Assets) []preflight.Finding {
	var findings []preflight.Finding
	mismatch := func(severity preflight.Severity, file, sign string) {
		findings = append(findings, finding(severity, "Put back the file that was generated with "+assets.BootstrapFile+". Or: "+regenerate,
			"%s is from another generation of the assets than %s: %s", file, assets.BootstrapFile, sign))
	}
	if state := a.State; state != nil && state.Cluster.InfraID != "" && state.Cluster.InfraID != a.Metadata.InfraID {
		mismatch(preflight.Failure, assets.StateFile, "it is for "+state.Cluster.InfraID+", not "+a.Metadata.InfraID)
	} else if state != nil && state.Cluster.UUID != "" && a.Metadata.ClusterID != "" && state.Cluster.UUID != a.Metadata.ClusterID {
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
	for _, name := range slices.Sorted(maps.Keys(a.Pointers)) {
		// The cluster gives its workers a copy of its own.
		severity := preflight.Warning
		if name == assets.MasterFile {
			severity = preflight.Failure
		}
		if foreign(a.Pointers[name].CAs) {
			mismatch(severity, name, "a machine would not trust this cluster's machine config server")
		}
	}
	if foreign(a.KubeconfigCAs) {
		mismatch(preflight.Failure, assets.KubeconfigFile, "it does not trust this cluster's API, so bootstrap could never be seen to complete")
	}
	return findings
}
