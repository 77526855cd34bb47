//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"

	"provisioner/internal/kube"
	"provisioner/internal/management"
	"provisioner/internal/tools"
)

// plane is a running "management serve", whose controllers act in the site's cloud.
type plane struct {
	site            *site
	dir, kubeconfig string
	serve           *running
	client          *kube.Client
}

func startPlane(s *site, args ...string) *plane {
	p := &plane{site: s, dir: s.t.TempDir()}
	p.start(args...)
	config, err := clientcmd.BuildConfigFromFlags("", p.kubeconfig)
	noError(s.t, err)
	// It is made once, so it also shows that a kubeconfig outlasts a restart.
	p.client, err = kube.NewClient(config)
	noError(s.t, err)
	return p
}

func (p *plane) start(args ...string) {
	p.serve = p.site.start(append([]string{"management", "serve", "--dir=" + p.dir}, args...)...)
	p.await("its kubeconfig", func() bool { return strings.HasSuffix(p.serve.stdout.String(), "\n") })
	p.kubeconfig = strings.TrimSpace(p.serve.stdout.String())
}

func (p *plane) await(what string, done func() bool) {
	t := p.site.t
	t.Helper()
	for deadline := time.After(patience); !done(); {
		select {
		case <-p.serve.done:
			t.Fatalf("the plane ended while we waited for %s:\n%s", what, p.serve.stderr.String())
		case <-deadline:
			t.Fatalf("waited in vain for %s:\n%s", what, p.serve.stderr.String())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (p *plane) stop() {
	p.serve.signal(syscall.SIGTERM)
	if o := p.serve.wait(); o.code != 0 {
		p.site.t.Errorf("management serve: exit %d\n%s", o.code, o.output())
	}
}

func (p *plane) apply() []string {
	return []string{"apply", "--no-wait", "--controller-timeout=8m", "--management-kubeconfig=" + p.kubeconfig}
}

func (p *plane) providers(code int, args ...string) outcome {
	p.site.t.Helper()
	return p.site.run(code, slices.Concat([]string{"providers"}, args, []string{"--dir=" + p.dir})...)
}

func (p *plane) status(name string) management.Status {
	var reply struct {
		Result struct{ Providers []management.Status }
	}
	noError(p.site.t, json.Unmarshal([]byte(p.providers(0, "list", "--output=json").stdout), &reply))
	for _, status := range reply.Result.Providers {
		if status.Name == name {
			return status
		}
	}
	p.site.t.Fatalf("%s is not among %+v", name, reply.Result.Providers)
	return management.Status{}
}

func (p *plane) get(o *kube.Object) *kube.Object {
	found, err := p.client.Get(p.site.t.Context(), o)
	noError(p.site.t, err)
	return found
}

var awsAPI = schema.GroupVersion{Group: "infrastructure.cluster.x-k8s.io", Version: "v1beta2"}

func defaultIdentity() *kube.Object {
	return kube.New(awsAPI.WithKind("AWSClusterControllerIdentity"), "", "default", kube.Fields{"spec": kube.Fields{"allowedNamespaces": kube.Fields{}}})
}

// createIdentityOnce allows no retry, and wants the mark of the provider's webhook.
func (p *plane) createIdentityOnce() {
	t := p.site.t
	t.Helper()
	identities := p.client.Resource(awsAPI.WithResource("awsclustercontrolleridentities"))
	made, err := identities.Apply(t.Context(), "default", defaultIdentity(), metav1.ApplyOptions{FieldManager: "test"})
	if noError(t, err); len(made.GetLabels()) == 0 {
		t.Error("the provider's defaulting webhook did not see the new object")
	}
}

// awsComponents joins upstream's own manifests as its kustomization would, with
// every version of each kind, conversion webhooks and mounted credentials.
func awsComponents(t *testing.T) (file, binary string) {
	source, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/cluster-api-provider-aws/v2").Output()
	noError(t, err)
	read := func(name string) []*kube.Object {
		text, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(source)), "config", name+".yaml"))
		noError(t, err)
		objects, err := kube.Parse(text)
		noError(t, err)
		return objects
	}
	objects := slices.Concat(read("manager/manager"), read("default/namespace"), read("default/credentials"), read("webhook/manifests"), read("certmanager/certificate"))
	pod := func(o *kube.Object) kube.Fields { return kube.Map(o.Object, "spec", "template", "spec") }
	mounted := pod(read("default/manager_credentials_patch")[0])
	pod(objects[0])["volumes"] = mounted["volumes"]
	for _, field := range []string{"env", "volumeMounts"} {
		kube.Items(pod(objects[0]), "containers")[0][field] = kube.Items(mounted, "containers")[0][field]
	}
	for _, name := range []string{
		"awsclusters", "awsmachines", "awsmachinetemplates", "awsclustercontrolleridentities", "awsclusterroleidentities", "awsclusterstaticidentities",
	} {
		crd := read("crd/bases/" + awsAPI.Group + "_" + name)[0]
		crd.SetLabels(map[string]string{"cluster.x-k8s.io/v1beta1": "v1beta1_v1beta2"})
		if name != "awsclusterstaticidentities" {
			kube.Map(crd.Object, "spec")["conversion"] = kube.Map(read("crd/patches/webhook_in_" + name)[0].Object, "spec", "conversion")
		}
		objects = append(objects, crd)
	}
	text, err := kube.Stream(objects)
	noError(t, err)
	file = filepath.Join(t.TempDir(), "infrastructure-components.yaml")
	noError(t, os.WriteFile(file, text, 0o600))

	store := tools.NewStore(nil)
	program, _ := management.AWS().Tools(store)
	location, err := store.Find(program)
	noError(t, err)
	return file, location.Path
}
