package management

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"provisioner/internal/workdir"
)

const exampleComponents = `# A provider as kubebuilder lays one out.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
---
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: things}
data: {token: "${B64_TOKEN}"}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: serving}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: things}
spec:
  template:
    spec:
      volumes:
      - {name: login, secret: {secretName: login}}
      - {name: cert, secret: {secretName: serving}}
      containers:
      - {name: proxy}
      - name: manager
        image: example.com:5000/things:v1.2.3
        command: [/manager]
        args: [--leader-elect, --metrics-bind-address, ":8080", "--v=${LEVEL:=2}", --namespace=$(POD_NAMESPACE), --health-probe-bind-address=:8081]
        envFrom:
        - {prefix: LOGIN_, secretRef: {name: login}}
        env:
        - {name: INHERITED, valueFrom: {secretKeyRef: {name: absent, key: token}}}
        - {name: TOKEN_FILE, value: /etc/login/token}
        - {name: TOKEN, valueFrom: {secretKeyRef: {name: login, key: token}}}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        volumeMounts:
        - {name: login, mountPath: /etc/login}
        - {name: cert, mountPath: /tmp/certs}
        ports:
        - {name: webhook-server, containerPort: 9444}
`

func fromExample(t *testing.T, text, help string) (Provider, error) {
	binary := filepath.Join(t.TempDir(), "manager")
	if err := os.WriteFile(binary, []byte("#!/bin/sh\nprintf '"+help+"' >&2; exit 2\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	provider, err := FromComponents(t.Context(), "things", binary, strings.NewReader(text), func(name string) (string, bool) {
		value, set := map[string]string{"B64_TOKEN": "czNjcjN0LXQwa2Vu"}[name]
		return value, set
	})
	provider.Binary, provider.Components = "", nil
	return provider, err
}

const exampleHelp = `Usage:\n  -kubeconfig string\n  -leader-elect\n  -metrics-bind-address string\n  -health-probe-bind-address string\n  -webhook-cert-path string\n`

func TestComponentsBecomeAProgramsSettings(t *testing.T) {
	want := Provider{
		Name: "things", Version: "v1.2.3",
		Args:    []string{"--v=2", "--namespace=things", "--leader-elect=false", "--metrics-bind-address=0"},
		Env:     []string{"LOGIN_token=s3cr3t-t0ken", "POD_NAMESPACE=things", "TOKEN=s3cr3t-t0ken", "TOKEN_FILE=$(PROVIDER_FILES)/etc/login/token"},
		Files:   map[string][]byte{"etc/login/token": []byte("s3cr3t-t0ken")},
		Secrets: []string{"s3cr3t-t0ken"},
		Flags:   &Flags{Health: "health-probe-bind-address", ReadyPath: "/readyz", WebhookCertDir: "webhook-cert-path", FixedWebhookPort: 9444},
	}
	for name, text := range map[string]string{
		"clean":        exampleComponents,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(exampleComponents, "\n", "\r\n"),
	} {
		got, err := fromExample(t, text, exampleHelp)
		if difference := cmp.Diff(want, got); err != nil || difference != "" {
			t.Errorf("%s: %v\n%s", name, err, difference)
		}
	}
}

func TestBadComponentsAreRefusedWithTheCause(t *testing.T) {
	changed := func(from, to string) string { return strings.Replace(exampleComponents, from, to, 1) }
	for _, c := range []struct{ text, help, want string }{
		{changed("${LEVEL:=2}", "${LEVEL} ${COLOUR}"), exampleHelp, "COLOUR, LEVEL"},
		{changed("${LEVEL:=2}", "${LEVEL"), exampleHelp, "malformed"},
		{changed("name: manager", "name: other"), exampleHelp, `container named "manager"`},
		{changed("kind: CustomResourceDefinition", "kind: Other"), exampleHelp, "no CustomResourceDefinition"},
		{changed("kind: Secret\n", ""), exampleHelp, "not a Kubernetes object"},
		{"", exampleHelp, "no CustomResourceDefinition"},
		{strings.Repeat("#", largestComponents+1), exampleHelp, "limit of 32 MiB"},
		{exampleComponents, `Usage: ls\n`, "--kubeconfig"},
	} {
		_, err := fromExample(t, c.text, c.help)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "czNjcjN0") {
			t.Errorf("got %v, want %q and no secret", err, c.want)
		}
	}
}

func TestFilesStayInTheirFolder(t *testing.T) {
	if err := workdir.WriteTree(t.TempDir(), map[string][]byte{"../outside": nil}); err == nil {
		t.Error("a file was written outside")
	}
}
