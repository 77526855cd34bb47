package management

// Provider is a controller program with the API that it serves.
//
// The plane runs Binary with Args and then these flags, each as --name=value:
// kubeconfig, health-addr (where /readyz must answer 200), and, if Components
// has webhooks, webhook-port and webhook-cert-dir.
type Provider struct {
	Name    string   `json:"name"`
	Version string   `json:"version"`
	Binary  string   `json:"binary"`
	Args    []string `json:"args,omitempty"`
	// Env is added to the plane's environment, as KEY=VALUE.
	Env []string `json:"env,omitempty"`
	// Components is a YAML stream of CRDs and webhook configurations.
	Components []byte `json:"components"`
}
