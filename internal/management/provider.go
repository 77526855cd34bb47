package management

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"provisioner/internal/kube"
)

// filesPlaceholder, in Args and Env, stands for the folder that holds Files.
const filesPlaceholder = "$(PROVIDER_FILES)"

// Provider is a controller program with the API that it serves.
//
// The plane runs Binary with Args and then Flags, each as --name=value.
type Provider struct {
	Name    string   `json:"name"`
	Version string   `json:"version"`
	Binary  string   `json:"binary"`
	Args    []string `json:"args,omitempty"`
	// Env is added to the plane's environment, as KEY=VALUE.
	Env []string `json:"env,omitempty"`
	// HideEnv holds prefixes of the variables that the program must not inherit.
	HideEnv []string `json:"hideEnv,omitempty"`
	// Components is a YAML or JSON stream. The plane installs its CRDs, webhook
	// configurations, Namespaces, Secrets and ConfigMaps, and has no use for more.
	Components []byte `json:"components"`
	// Files are written for the program, by their relative paths.
	Files map[string][]byte `json:"files,omitempty"`
	// Secrets are values in the above that must stay out of logs.
	Secrets []string `json:"secrets,omitempty"`
	// Flags is nil for a program that spells them as Cluster API's core does.
	Flags *Flags `json:"flags,omitempty"`
}

// Flags are the names of the flags by which the plane places a controller. Each
// also gets --kubeconfig. An empty name is a flag that the program lacks.
type Flags struct {
	// Health takes an address, where ReadyPath must answer 200.
	Health    string `json:"health,omitempty"`
	ReadyPath string `json:"readyPath,omitempty"`
	// WebhookPort and WebhookCertDir are passed if there are webhooks.
	WebhookPort    string `json:"webhookPort,omitempty"`
	WebhookCertDir string `json:"webhookCertDir,omitempty"`
	// FixedWebhookPort is where a program with no WebhookPort listens.
	FixedWebhookPort int `json:"fixedWebhookPort,omitempty"`
}

func (p Provider) flags() Flags {
	if p.Flags != nil {
		return *p.Flags
	}
	return Flags{Health: "health-addr", ReadyPath: "/readyz", WebhookPort: "webhook-port", WebhookCertDir: "webhook-cert-dir"}
}

// ValidateName refuses a provider's name that could not be a label or a file.
func ValidateName(name string) error {
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return fmt.Errorf("%q cannot name a provider: %s", name, strings.Join(problems, "; "))
	}
	return nil
}

// The kinds that make up a provider's API.
var (
	CRDKind      = schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}
	webhookKinds = []schema.GroupVersionKind{
		{Group: "admissionregistration.k8s.io", Version: "v1", Kind: "MutatingWebhookConfiguration"},
		{Group: "admissionregistration.k8s.io", Version: "v1", Kind: "ValidatingWebhookConfiguration"},
	}
)

// components are a provider's objects, by the step that installs them.
type components struct {
	namespaces, settings, crds, webhooks []*kube.Object
}

func parseComponents(p Provider) (*components, error) {
	objects, err := kube.Parse(p.Components)
	if err != nil {
		return nil, fmt.Errorf("read the components: %w", err)
	}
	c := &components{}
	for _, o := range objects {
		switch o.GroupVersionKind() {
		case kube.Core("Namespace"):
			c.namespaces = append(c.namespaces, o)
		case kube.Core("Secret"), kube.Core("ConfigMap"):
			c.settings = append(c.settings, o)
		case CRDKind:
			c.crds = append(c.crds, o)
		case webhookKinds[0], webhookKinds[1]:
			c.webhooks = append(c.webhooks, o)
		}
	}
	if len(c.crds) == 0 {
		return nil, fmt.Errorf("the components hold no %s of %s", CRDKind.Kind, CRDKind.GroupVersion())
	}
	return c, nil
}

// webhookClients returns each place that says how to reach the controller.
func (c *components) webhookClients() []kube.Fields {
	var clients []kube.Fields
	for _, crd := range c.crds {
		if client := kube.Map(crd.Object, "spec", "conversion", "webhook", "clientConfig"); client != nil {
			clients = append(clients, client)
		}
	}
	for _, configuration := range c.webhooks {
		for _, webhook := range kube.Items(configuration.Object, "webhooks") {
			if client := kube.Map(webhook, "clientConfig"); client != nil {
				clients = append(clients, client)
			}
		}
	}
	return clients
}

// storedResource returns the resource and kind in which a CRD's objects are kept.
func storedResource(crd *kube.Object) (schema.GroupVersionResource, schema.GroupVersionKind) {
	version := schema.GroupVersion{Group: kube.String(crd.Object, "spec", "group")}
	for _, v := range kube.Items(crd.Object, "spec", "versions") {
		if kube.Bool(v, "storage") {
			version.Version = kube.String(v, "name")
		}
	}
	names := kube.Map(crd.Object, "spec", "names")
	return version.WithResource(kube.String(names, "plural")), version.WithKind(kube.String(names, "kind"))
}
