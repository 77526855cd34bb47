package sandbox

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/sample"
)

// emptyCloud is a cloud in which nothing has been built.
type emptyCloud struct{ Cloud }

func (emptyCloud) Env() []string                    { return []string{"AWS_ACCESS_KEY_ID=sandbox"} }
func (emptyCloud) Adapt(*sample.Options)            {}
func (emptyCloud) PlayConsoles(func(string) string) {}
func (emptyCloud) Close() error                     { return nil }
func (emptyCloud) Faults() *faults.Proxy            { return faults.New(nil) }

func (emptyCloud) Boot(context.Context, *sample.Cluster) error {
	return errors.New("there is no bootstrap machine")
}

func startEmpty(t *testing.T) *Sandbox {
	s, err := Start(emptyCloud{}, Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func TestEnvHidesTheUsersCredentials(t *testing.T) {
	for _, name := range []string{
		"AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_ENDPOINT_URL_EC2", "AWS_SHARED_CREDENTIALS_FILE", "OS_PASSWORD",
		"OS_CLIENT_CONFIG_FILE", "SSH_AUTH_SOCK", "KUBECONFIG", "PROVISIONER_SSH_JUMP",
	} {
		t.Setenv(name, "the-users-own")
	}
	env := startEmpty(t).Env()
	for _, variable := range env {
		if strings.HasSuffix(variable, "=the-users-own") {
			t.Errorf("the command would get %s", variable)
		}
	}
	for _, want := range []string{"AWS_ACCESS_KEY_ID=sandbox", "AWS_EC2_METADATA_DISABLED=true", "CHECKPOINT_DISABLE=1"} {
		if !slices.Contains(env, want) {
			t.Errorf("the command would lack %s", want)
		}
	}
	for _, name := range []string{"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "OS_CLIENT_CONFIG_FILE", "KUBECONFIG"} {
		if !slices.ContainsFunc(env, func(variable string) bool { return strings.HasPrefix(variable, name+"=/") }) {
			t.Errorf("without %s, the command would read the file in the user's home", name)
		}
	}
}

func TestAPIClientsHearWhyTheClusterIsNotUp(t *testing.T) {
	c, err := startEmpty(t).NewCluster(ClusterOptions{})
	if err != nil {
		t.Fatal(err)
	}
	proxy, err := url.Parse(c.APIProxy)
	if err != nil {
		t.Fatal(err)
	}
	client := &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		_, err := client.Get("https://api." + c.Domain + ":6443/version") //nolint:bodyclose // There must be none.
		if err != nil && strings.Contains(err.Error(), "there is no bootstrap machine") {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the client heard %v", err)
		}
	}
}

func TestCompareFindsEachKindOfDifference(t *testing.T) {
	kept, gone, made := Resource{Kind: "vpc", ID: "1"}, Resource{Kind: "subnet", ID: "1"}, Resource{Kind: "subnet", ID: "2"}
	marked := Resource{Kind: "vpc", ID: "1", Tags: map[string]string{"provisioner/mark": ""}}
	d := Compare(Snapshot{kept, gone}, Snapshot{made, marked})
	if len(d.Added) != 1 || d.Added[0].ID != "2" || len(d.Removed) != 1 || d.Removed[0].Kind != "subnet" || len(d.Changed) != 1 {
		t.Errorf("got:\n%s", d)
	}
	if d := Compare(Snapshot{kept}, Snapshot{marked}.WithoutTags("provisioner/")); !d.Empty() || len(marked.Tags) != 1 {
		t.Errorf("without marks, got:\n%s", d)
	}
}
