package offline

import (
	"bytes"
	"crypto/rsa"
	"fmt"
	"net/url"
	"regexp"
	"slices"

	"github.com/samber/lo"
	"golang.org/x/crypto/ssh"

	"provisioner/internal/assets"
	"provisioner/internal/installconfig"
	"provisioner/internal/preflight"
)

const (
	machineAPISecret = "openshift-machine-api/aws-cloud-credentials"
	copyCCOCTL       = "Run `openshift-install create manifests` in an empty directory, copy ccoctl's manifests/ and tls/ into it, " +
		"and run `openshift-install create ignition-configs` without putting install-config.yaml back."
)

// profileSetting matches a line of an AWS profile that has a value.
var profileSetting = regexp.MustCompile(`(?m)^\s*(\w+)[ \t]*=[ \t]*\S`)

// settingsOf returns the names of the AWS settings that a Secret holds.
func settingsOf(secret assets.Secret) map[string]bool {
	settings := lo.MapValues(secret.Values, func(value, _ string) bool { return value != "" })
	for _, match := range profileSetting.FindAllStringSubmatch(secret.Values["credentials"], -1) {
		settings[match[1]] = true
	}
	return settings
}

func usesSTS(secret assets.Secret) bool { return settingsOf(secret)["web_identity_token_file"] }

// part is one thing that manual credentials need, and what was found of it.
type part struct {
	name, state string
	works       bool
}

func (p part) String() string { return p.name + " is " + p.state }

// checkManualCredentials answers from what bootstrap.ign really holds, whatever
// openshift-install said about discarding manifests.
func checkManualCredentials(a *assets.Assets) []preflight.Finding {
	if a.Metadata.AWS == nil {
		return nil
	}
	secrets := a.SecretObjects()
	sts := slices.ContainsFunc(secrets, usesSTS)
	if a.Config.CredentialsMode != installconfig.CredentialsManual {
		if !sts {
			return nil
		}
		return []preflight.Finding{finding(preflight.Warning, "Set credentialsMode: Manual and generate the assets again.",
			"%s holds STS credentials, but credentialsMode is not Manual, so the cluster will replace them", assets.BootstrapFile)}
	}

	credentials, issuer, key := machineAPICredentials(secrets), issuerOf(a), signingKey(a)
	summary := fmt.Sprintf("credentialsMode is Manual; in %s %s, %s, %s", assets.BootstrapFile, credentials, issuer, key)
	switch {
	case sts && (!issuer.works || !key.works):
		return []preflight.Finding{finding(preflight.Failure, copyCCOCTL, "%s. AWS would refuse the tokens of every operator that uses STS", summary)}
	case !credentials.works && hasMachines(a):
		return []preflight.Finding{finding(preflight.Failure, copyCCOCTL, "%s. The Machine API could neither make workers nor manage the control plane", summary)}
	case !credentials.works:
		return []preflight.Finding{finding(preflight.Warning, "", "%s. There is no Machine or MachineSet to need the credentials yet", summary)}
	}
	summary += ". All is in for " + lo.Ternary(sts, "STS", "static keys, which need no issuer or signing key")
	if log, err := assets.ReadFile(a.Dir, ".openshift_install.log"); err == nil && bytes.Contains(log, []byte("dependencies are dirty")) {
		summary += ", although openshift-install's log speaks of discarding manifests"
	}
	return []preflight.Finding{finding(preflight.Note, "", "%s", summary)}
}

func machineAPICredentials(secrets []assets.Secret) part {
	found := part{name: "the machine-API credentials Secret " + machineAPISecret, state: "missing"}
	for _, secret := range secrets {
		if secret.Namespace+"/"+secret.Name != machineAPISecret {
			continue
		}
		switch settings := settingsOf(secret); {
		case settings["role_arn"] && settings["web_identity_token_file"]:
			found.state, found.works = "there (STS)", true
		case settings["aws_access_key_id"] && settings["aws_secret_access_key"]:
			found.state, found.works = "there (static keys)", true
		default:
			found.state = "there but holds neither role_arn with web_identity_token_file nor an access key"
		}
	}
	return found
}

func issuerOf(a *assets.Assets) part {
	found := part{name: "the service account issuer", state: "missing"}
	objects, _ := a.Objects("Authentication")
	for _, object := range objects {
		issuer := object.Text("spec", "serviceAccountIssuer")
		switch parsed, err := url.Parse(issuer); {
		case issuer == "":
		case err != nil || parsed.Scheme != "https" || parsed.Host == "":
			found.state = "there but not an https URL"
		default:
			found.state, found.works = "there ("+issuer+")", true
		}
	}
	return found
}

func signingKey(a *assets.Assets) part {
	found := part{name: "the signing key " + assets.SigningKeyFile, state: "missing"}
	if content, present := a.Files[assets.SigningKeyFile]; present {
		found.state = "there but not an RSA private key"
		key, _ := ssh.ParseRawPrivateKey(content) // what cannot be read is no RSA key either
		if rsaKey, _ := key.(*rsa.PrivateKey); rsaKey != nil {
			found.state, found.works = "there", true
		}
	}
	return found
}

func hasMachines(a *assets.Assets) bool {
	machines, _ := a.Objects("Machine")
	sets, _ := a.Objects("MachineSet")
	return len(machines)+len(sets) > 0
}
