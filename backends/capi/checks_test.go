package capi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"strings"
	"testing"

	"provisioner/backends"
	"provisioner/internal/kube"
)

const ourNamespace = "openshift-cluster-api-guests-demo-x7k2p"

func identityNamed(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: example.com/v1, kind: Identity, metadata: {name: %s}, spec: {%s}}\n", name, spec)
}

func parse(t *testing.T, text string) []*Object {
	objects, err := kube.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

// among returns a backend whose management cluster holds some objects, and the
// names of those that it was asked to store.
func among(t *testing.T, stored []*Object, readOnly bool) (*Backend, *[]string) {
	var written []string
	b := newTestBackend(t, serving(t, func(w http.ResponseWriter, r *http.Request) {
		switch found := named(stored, path.Base(r.URL.Path)); {
		case r.Method != http.MethodGet && readOnly:
			w.WriteHeader(http.StatusForbidden)
		case r.Method != http.MethodGet:
			if !r.URL.Query().Has("dryRun") {
				written = append(written, path.Base(r.URL.Path))
			}
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Namespace"}`)
		case found == nil:
			w.WriteHeader(http.StatusNotFound)
		default:
			_ = json.NewEncoder(w).Encode(found.Object)
		}
	}))
	if err := b.connectExternal(); err != nil {
		t.Fatal(err)
	}
	return b, &written
}

func TestPreflightJudgesAnIdentityAsTheProviderWill(t *testing.T) {
	const (
		refused   = "does not admit the namespace " + ourNamespace
		namespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: " + ourNamespace + ", labels: {team: a}}}\n"
		byLabel   = `{selector: {matchLabels: {provisioner/cluster-namespace: "true"}}}`
		viaSource = "allowedNamespaces: {}, sourceIdentityRef: {kind: Identity, name: source}"
	)
	allowing := func(rule string) string { return identityNamed("default", "allowedNamespaces: "+rule) }
	for name, c := range map[string]struct {
		stored, want, warning string
		readOnly              bool
	}{
		"yet to be made":               {},
		"open":                         {stored: allowing("{}")},
		"open, as the webhook puts it": {stored: allowing("{list: null, selector: {}}")},
		"no rule":                      {stored: identityNamed("default", ""), want: refused},
		"empty list":                   {stored: allowing("{list: [], selector: {}}"), want: refused},
		"listed":                       {stored: allowing("{list: [" + ourNamespace + "], selector: {matchLabels: {team: b}}}")},
		"not listed":                   {stored: allowing("{list: [other]}"), want: "provisioner/cluster-namespace=true"},
		"selected by name":             {stored: allowing("{selector: {matchLabels: {kubernetes.io/metadata.name: " + ourNamespace + "}}}")},
		"selected by their label":      {stored: allowing("{selector: {matchLabels: {team: a}}}") + namespace, readOnly: true},
		"lacks their label":            {stored: allowing("{selector: {matchLabels: {team: a}}}"), want: "matches team=a"},
		"about to get our label":       {stored: allowing(byLabel) + namespace},
		"cannot be given our label":    {stored: namespace, readOnly: true, want: refused},
		"its source admits":            {stored: identityNamed("default", viaSource) + identityNamed("source", viaSource)},
		"its source does not admit":    {stored: identityNamed("default", viaSource) + identityNamed("source", ""), want: "Identity source " + refused},
		"its source is missing":        {stored: identityNamed("default", viaSource), want: "has no Identity source"},
		"left open by an older release": {
			stored:  strings.Replace(allowing("{}"), "name: default", "name: default, managedFields: [{manager: provisioner}]", 1),
			warning: "every namespace",
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, written := among(t, parse(t, c.stored), c.readOnly)
			var log bytes.Buffer
			b.job.Log = slog.New(slog.NewTextHandler(&log, nil))
			err := b.checkIdentity(t.Context(), &Manifests{
				Shared:  parse(t, allowing(byLabel)),
				Cluster: parse(t, identityNamed("cluster", "identityRef: {kind: Identity, name: default}"))[0],
			})
			if _, stopped := errors.AsType[*backends.ConfigError](err); c.want == "" && err != nil || c.want != "" && (!stopped || !strings.Contains(err.Error(), c.want)) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if !strings.Contains(log.String(), c.warning) || (c.warning == "") != (log.Len() == 0) || len(*written) > 0 {
				t.Errorf("logged %q and wrote %q", log.String(), *written)
			}
		})
	}
}

func TestANamespaceIsLabelledWhereWeMay(t *testing.T) {
	bare := kube.Ref(kube.Core("Namespace"), "", ourNamespace)
	labelled := bare.DeepCopy()
	labelled.SetLabels(NamespaceLabels())
	for name, c := range map[string]struct {
		stored          []*Object
		readOnly, fails bool
		writes          int
	}{
		"missing":               {writes: 1},
		"missing and forbidden": {readOnly: true, fails: true},
		"bare":                  {stored: []*Object{bare}, writes: 1},
		"bare and forbidden":    {stored: []*Object{bare}, readOnly: true},
		"labelled":              {stored: []*Object{labelled}},
	} {
		b, written := among(t, c.stored, c.readOnly)
		if err := b.ensureNamespace(t.Context()); (err != nil) != c.fails || len(*written) != c.writes {
			t.Errorf("%s: %v, after writing %q", name, err, *written)
		}
	}
}
