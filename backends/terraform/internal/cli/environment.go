package cli

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-exec/tfexec"
)

// Terraform reaches its providers through sockets in TMPDIR. Their paths must
// stay under 104 bytes, and the names take 17.
const longestTempDir = 80

// Environment returns the variables for Terraform. Of its own, only those are
// inherited that say where providers and state are and how to log in there:
// others could change what a command does. The later of two values counts.
func Environment(variables []string) map[string]string {
	kept := []string{"TF_CLI_CONFIG_FILE", "TF_PLUGIN_CACHE_DIR", "TF_TOKEN_", "TF_REGISTRY_", "TF_PROVIDER_DOWNLOAD_", "TF_HTTP_"}
	env := map[string]string{}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, "TF_") || slices.ContainsFunc(kept, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			env[name] = value
		}
	}
	// Terraform does not share our working directory.
	for _, name := range []string{"TF_CLI_CONFIG_FILE", "TF_PLUGIN_CACHE_DIR", "SSL_CERT_FILE", "TMPDIR"} {
		if path, err := filepath.Abs(env[name]); err == nil && env[name] != "" {
			env[name] = path
		}
	}
	if len(env["TMPDIR"]) > longestTempDir {
		env["TMPDIR"] = "."
	}
	// The AWS provider spends a third of each start collecting garbage.
	if env["GOGC"] == "" && env["GOMEMLIMIT"] == "" {
		env["GOGC"], env["GOMEMLIMIT"] = "400", "1GiB"
	}
	env["CHECKPOINT_DISABLE"] = "1"
	return tfexec.CleanEnv(env)
}
