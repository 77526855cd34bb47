package guest

import (
	"fmt"
	"strings"
)

// Scenario is a way for a bootstrap to go.
type Scenario struct {
	Name, Summary string
	play          func(*story)
}

const (
	pivotUnit    = "release-image-pivot"
	releaseImage = "registry.example.com/okd/release@sha256:7c1e40d2"
)

// Scenarios lists the scenarios. The first is the default.
func Scenarios() []Scenario {
	return []Scenario{
		{"healthy", "bootstrap completes", playHealthy},
		{"registry-dns", "the OS image's download host does not resolve", playRegistryDNS},
		{"pull-secret", "the registry rejects the pull secret", playPullSecret},
		{"unit-recovers", "an image pull fails, then succeeds, and bootstrap completes", playRecovery},
		{"ignition-fetch", "the bootstrap machine is denied its config", playIgnitionFetch},
		{"masters-no-config", "the control plane cannot reach the config server", playMastersWithoutConfig},
		{"bad-manifest", "bootkube cannot parse a manifest", playBadManifest},
		{"disk-full", "the disk fills, which also breaks the gather script", playDiskFull},
		{"ssh-refused", "bootstrap hangs and SSH is refused", func(s *story) { s.refusesSSH = true }},
	}
}

func findScenario(name string) (Scenario, error) {
	var names []string
	for _, s := range Scenarios() {
		if name == s.Name || name == "" {
			return s, nil
		}
		names = append(names, s.Name)
	}
	return Scenario{}, fmt.Errorf("there is no scenario %q; choose from %s", name, strings.Join(names, ", "))
}

func pullRelease(s *story) {
	s.start("release-image").say("Pulling " + releaseImage + "...").pass("pull-release-image").finish()
}

// startControlPlane plays bootkube up to where it waits for the control plane.
func startControlPlane(s *story) *unit {
	s.start("kubelet")
	s.configServerLog = "I0101 00:00:00.000000       1 api.go:72] Launching server on :22623\n"
	return s.start("bootkube").pass("cvo-bootstrap", "etcd-bootstrap", "mco-bootstrap")
}

func complete(s *story) {
	startControlPlane(s).pass("cb-bootstrap").say("bootkube.service complete").finish()
	s.configServerLog += `I0101 00:00:02.000000       1 api.go:117] Pool master requested by address:"192.0.2.21:40148"` + "\n"
	s.mastersConfigured, s.completes = true, true
}

func playHealthy(s *story) {
	pullRelease(s)
	complete(s)
}

// playRegistryDNS is OKD, whose machines get oc, crictl and the kubelet only
// with the OS image that they pivot to.
func playRegistryDNS(s *story) {
	pullRelease(s)
	s.start(pivotUnit).pass("pull-okd-os-image").begin("rebase-to-okd-os-image").fail(
		"Fetching ostree chunk sha256:41d9be07a3c5 (18.2 MB)",
		`error: Importing: Failed to invoke skopeo proxy method GetBlob: remote error: Get "https://cdn03.registry.example.com/sha256/41/41d9be07a3c5`+
			`?X-Amz-Expires=600&X-Amz-Signature=canary0cdn0signature&cf_sign=canary0cdn0edge0signature": `+
			"dial tcp: lookup cdn03.registry.example.com: no such host")
	for range 3 {
		s.start("bootkube").fail("/usr/local/bin/bootkube.sh: line 81: oc: command not found")
	}
	s.lacksTools = true
}

func failPulls(s *story, reason string) *unit {
	u := s.start("release-image")
	for range 3 {
		u.begin("pull-release-image").failStage("Error: initializing source docker://" + releaseImage + ": " + reason)
		u.say("Pull failed. Retrying " + releaseImage + "...")
	}
	return u
}

func playPullSecret(s *story) {
	failPulls(s, "unable to retrieve auth token: invalid username/password: unauthorized: authentication required")
}

func playRecovery(s *story) {
	u := failPulls(s, `pinging container registry registry.example.com: Get "https://registry.example.com/v2/": `+
		"dial tcp: lookup registry.example.com on 192.0.2.2:53: server misbehaving")
	if s.recovered {
		u.pass("pull-release-image").finish()
		complete(s)
	}
}

func playIgnitionFetch(s *story) {
	s.refusesSSH = true // sshd starts only after Ignition has succeeded.
	s.console = strings.Join([]string{
		"[    4.210377] ignition[702]: Ignition 2.14.0",
		"[    4.702215] ignition[702]: GET https://storage.example.com/bootstrap.ign?X-Amz-Expires=3600&X-Amz-Signature=canary0shim0signature: attempt #1",
		"[    4.873012] ignition[702]: GET result: Forbidden",
		"[    4.874530] ignition[702]: failed to fetch config: failed to fetch resource",
		"[    4.875961] ignition[702]: Ignition failed: failed to fetch resource",
		"[\x1b[0;1;31mFAILED\x1b[0m] Failed to start Ignition (fetch).",
		"Press Enter for emergency shell or wait 5 minutes for reboot.",
	}, "\r\n")
}

func playMastersWithoutConfig(s *story) {
	pullRelease(s)
	startControlPlane(s).begin("cb-bootstrap").say("Waiting up to 20m0s for the Kubernetes API")
}

func playBadManifest(s *story) {
	pullRelease(s)
	startControlPlane(s).begin("cb-bootstrap").fail(
		"Error: failed to load some manifests:",
		`"99_chrony.yaml": unable to convert asset "99_chrony.yaml" from YAML to JSON: yaml: line 7: did not find expected key`)
	s.mastersConfigured, s.configServerLog = true, ""
}

// playDiskFull leaves no record of the failure: there is no room for one.
func playDiskFull(s *story) {
	s.start("release-image").begin("pull-release-image").say(
		`Error: writing blob: storing blob to file "/var/tmp/storage20417/1": write /var/tmp/storage20417/1: no space left on device`,
		"Pull failed. Retrying "+releaseImage+"...")
	s.diskFull = true
}
