//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/internal/kube"
	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/moto"
	"provisioner/internal/sandbox/sample"
)

// MANAGEMENT_CLUSTERS is the number of clusters that are applied at once.
func TestSharedManagementPlane(t *testing.T) {
	t.Parallel()
	cloud := startAWS(t, moto.Options{})
	w := newWorld(t, cloud, "")
	empty := w.snapshot()
	sites := make([]*site, max(2, numberFromEnv(t, "MANAGEMENT_CLUSTERS", 2)))
	for i := range sites {
		options := smallCluster()
		options.Name = "team" + string(rune('a'+i))
		sites[i] = w.newSite(options)
	}
	p := startPlane(sites[0], "--provider=aws")
	// This is how a release that had no label for it left a namespace.
	noError(t, p.client.Apply(t.Context(), guests(sites[0])))

	applies := make([]*running, len(sites))
	for i, s := range sites {
		applies[i] = s.start(p.apply()...)
	}
	for i, apply := range applies {
		if o := apply.wait(); o.code != 0 {
			t.Fatalf("apply %d: exit %d\n%s", i, o.code, o.output())
		}
		noError(t, sites[i].Check(t.Context()))
	}
	wantText(t, p.providers(1, "remove", "aws").stderr, "still has objects", "AWSCluster")
	w.wantNoMutation("a tenant's cluster", p.wantTenantRefused)

	first, second := sites[0], sites[0].elsewhere()
	w.wantNoMutation("apply from a second machine", func() { second.run(0, p.apply()...) })
	noError(t, p.client.Apply(t.Context(), guests(first))) // takes the label away
	second.run(0, "destroy", "bootstrap", "--force", "--management-kubeconfig="+p.kubeconfig)
	w.wantNoMutation("apply from a third, once the bootstrap machine is gone", func() { first.elsewhere().run(0, p.apply()...) })
	if slices.Contains(w.snapshot().Names(sandbox.KindMachine), first.InfraID+"-bootstrap") {
		t.Error("the bootstrap machine is still there")
	}

	t.Run("openstack joins", func(t *testing.T) {
		before := w.snapshot()
		other := newWorld(t, startOpenStack(t), "")
		untouched := other.snapshot()
		s := other.newSite(sandbox.ClusterOptions{Options: sample.Options{ControlPlanes: 1}, Held: true})
		wantText(t, s.run(3, p.apply()...).stderr, "provisioner providers add openstack")
		s.run(0, "providers", "add", "openstack", "--dir="+p.dir)
		s.run(0, p.apply()...)
		noError(t, s.Check(t.Context()))
		p.wantLoopbackOnly(9)
		credentials := kube.Ref(kube.Core("Secret"), guests(s).GetName(), s.InfraID+"-cloud-config")
		lent := p.get(credentials) != nil
		if s.run(0, "destroy", "bootstrap", "--force"); !lent || p.get(credentials) != nil {
			t.Error("the plane must hold our credentials until the bootstrap machine is gone, and no longer")
		}
		s.run(0, "destroy")
		other.wantCloud(untouched, "after destroy")
		s.run(0, "providers", "remove", "openstack", "--dir="+p.dir)
		w.wantCloud(before, "after an OpenStack cluster came and went")
	})

	// The directory remembers its management cluster.
	first.run(0, "destroy")
	for _, s := range sites[1:] {
		noError(t, s.Check(t.Context()))
	}
	if p.get(guests(first)) != nil || p.get(guests(sites[1])) == nil || p.get(defaultIdentity()) == nil {
		t.Error("destroy must remove its own namespace, and leave the others and the shared identity")
	}
	for _, s := range sites[1:] {
		s.elsewhere().run(0, "destroy", "--management-kubeconfig="+p.kubeconfig)
	}
	w.wantCloud(empty, "after every destroy")

	stranger := w.newSite(smallCluster()).with(cloud.OtherAccountEnv()...)
	refusal := stranger.run(3, append(p.apply(), "--skip-preflight=hosted-zone", "--skip-preflight=api-name", "--skip-preflight=image")...)
	wantText(t, refusal.stderr, "another account", "--identity")
	if machines := w.snapshot().Names(sandbox.KindMachine); len(machines) > 0 {
		t.Errorf("machines were made in the controllers' account: %q", machines)
	}
	wantText(t, stranger.run(3, "destroy").stderr, "another account")
	p.stop()
}

// MANAGEMENT_ROUNDS is how often a provider is added, used at once and removed.
func TestProvidersComeAndGo(t *testing.T) {
	t.Parallel()
	cloud := startAWS(t, moto.Options{})
	vpc, err := cloud.MakeVPC(t.Context(), "us-east-1a")
	noError(t, err)
	_, err = cloud.EC2.CreateTags(t.Context(), &ec2.CreateTagsInput{
		Resources: []string{vpc.Public[0].ID}, Tags: []ec2types.Tag{{Key: new("team"), Value: new("network")}, {Key: new("site"), Value: new("north")}},
	})
	noError(t, err)
	w := newWorld(t, cloud, "")
	before := w.snapshot()
	s := w.newSite(sandbox.ClusterOptions{Held: true, Options: sample.Options{
		ControlPlanes: 1, Subnets: slices.Concat(vpc.Private, vpc.Public),
		InstallConfig: "platform: {aws: {userTags: {team: apps, site: north, expires: soon}}}",
	}})
	p := startPlane(s)
	s.wantNoMutation("apply without a provider", func() { wantText(t, s.run(3, p.apply()...).stderr, "provisioner providers add aws") })
	wantText(t, s.run(3, "management", "serve", "--dir="+p.dir).stderr, "already running")

	rounds := numberFromEnv(t, "MANAGEMENT_ROUNDS", 2)
	for range rounds {
		p.providers(0, "add", "aws")
		p.createIdentityOnce()
		wantText(t, p.providers(1, "remove", "aws").stderr, "AWSClusterControllerIdentity default")
		noError(t, p.client.Delete(t.Context(), defaultIdentity()))
		p.providers(0, "remove", "aws")
	}
	wantText(t, s.run(3, p.apply()...).stderr, "provisioner providers add aws")

	// Both the command and the plane are killed halfway.
	add := s.start("providers", "add", "aws", "--dir="+p.dir)
	p.await("the add to begin", func() bool {
		return strings.Count(p.serve.stderr.String(), "waiting for the provider aws") > rounds
	})
	add.signal(syscall.SIGKILL)
	p.serve.signal(syscall.SIGKILL)
	add.wait()
	p.serve.wait()
	wantText(t, p.providers(0, "list").stdout, "stopped")
	p.start()
	twice := []*running{s.start("providers", "add", "aws", "--dir="+p.dir), s.start("providers", "add", "aws", "--dir="+p.dir)}
	for _, add := range twice {
		if o := add.wait(); o.code != 0 {
			t.Fatalf("add: exit %d\n%s", o.code, o.output())
		}
	}
	p.createIdentityOnce()

	core, aws := p.status("core"), p.status("aws")
	// Process 0 would be the group of the tests themselves.
	if aws.PID <= 0 {
		t.Fatalf("the controller is not running: %+v", aws)
	}
	noError(t, syscall.Kill(aws.PID, syscall.SIGKILL))
	p.await("a new controller", func() bool { now := p.status("aws"); return now.Restarts == 1 && now.PID != 0 })

	// The same provider, now from its components, takes over the objects.
	components, binary := awsComponents(t)
	fromFile := []string{"providers", "add", "aws", "--dir=" + p.dir, "--components=" + components, "--binary=" + binary}
	wantText(t, s.run(3, fromFile...).stderr, "AWS_B64ENCODED_CREDENTIALS")
	withVariables := s.with("AWS_B64ENCODED_CREDENTIALS=W2RlZmF1bHRdCg==", "CAPA_EKS=false")
	withVariables.run(0, fromFile...)
	wantText(t, s.run(3, p.apply()...).stderr, "EXP_BOOTSTRAP_FORMAT_IGNITION=true")
	withVariables.with("EXP_BOOTSTRAP_FORMAT_IGNITION=true").run(0, fromFile...)
	wantText(t, s.run(3, append(p.apply(), "--identity=role/absent")...).stderr, "AWSClusterRoleIdentity absent")
	p.wantLoopbackOnly(8)
	p.wantNoIdentityCreator()

	// Somebody else's identity is judged by its own rule, and stays as it is.
	theirs := defaultIdentity()
	kube.Map(theirs.Object, "spec")["allowedNamespaces"] = kube.Fields{"selector": kube.Fields{"matchLabels": kube.Fields{"team": "apps"}}}
	noError(t, p.client.Delete(t.Context(), theirs))
	noError(t, p.client.Apply(t.Context(), theirs))
	version := p.get(theirs).GetResourceVersion()
	s.wantNoMutation("apply by an identity that does not admit it", func() {
		wantText(t, s.run(3, p.apply()...).stderr, "does not admit the namespace "+guests(s).GetName(), "team=apps")
	})
	namespace := guests(s)
	noError(t, p.client.Apply(t.Context(), namespace))
	noError(t, p.client.Patch(t.Context(), namespace, kube.Fields{"metadata": kube.Fields{"labels": kube.Fields{"team": "apps"}}}))
	s.run(0, p.apply()...)
	noError(t, s.Check(t.Context()))
	if p.get(theirs).GetResourceVersion() != version {
		t.Error("somebody else's identity was changed")
	}

	// With upstream's default gates, the provider tags the user's subnets.
	if !slices.ContainsFunc(cloud.Faults().Calls(), func(c faults.Call) bool { return c.Action == "CreateTags" && strings.Contains(c.Body, "role%2Felb") }) {
		t.Error("the provider tagged no subnet")
	}
	s.wantSubnetTags(before)
	if now := p.status("core"); now != core {
		t.Errorf("the core provider was disturbed: %+v, then %+v", core, now)
	}
	p.stop()
}

func guests(s *site) *kube.Object {
	return kube.Ref(kube.Core("Namespace"), "", "openshift-cluster-api-guests-"+s.InfraID)
}
