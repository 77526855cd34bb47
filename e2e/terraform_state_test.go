//go:build e2e

package e2e

import (
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/faults"
	"provisioner/internal/sandbox/moto"
	"provisioner/internal/sandbox/sample"
	"provisioner/internal/tools"
)

func TestTerraformStateIsShared(t *testing.T) {
	t.Parallel()
	const bucket, key = "team-state", "clusters/${demo}, one.tfstate"
	cloud := startAWS(t, moto.Options{})
	_, err := cloud.S3.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new(bucket)})
	noError(t, err)
	_, err = cloud.S3.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: new(bucket), VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	})
	noError(t, err)
	first := newWorld(t, cloud, "").newSite(sandbox.ClusterOptions{Options: singleNodeInBorrowedParts(t, cloud), Held: true})
	second, third := first.elsewhere(), first.elsewhere()
	state := []string{"--state-backend=s3", "--state-config=bucket=" + bucket, "--state-config=key=" + key, "--state-config=use_path_style=true"}
	apply := append([]string{"apply", "--no-wait"}, state...)

	// The first run is held with its lock, and then killed.
	reached, release := make(chan struct{}), make(chan struct{})
	announce := sync.OnceFunc(func() { close(reached) })
	stopHolding := cloud.Faults().Inject(func(x *faults.Exchange) {
		announce()
		faults.Hold(release)(x)
	}, faults.Action("CreateLoadBalancer"))
	held := first.start(apply...)
	select {
	case <-reached:
	case <-held.done:
		t.Fatalf("apply ended early:\n%s", held.wait().output())
	case <-time.After(patience):
		t.Fatalf("apply asked for no load balancer within %s:\n%s", patience, held.stderr.String())
	}
	wantText(t, second.run(3, apply...).stderr, held.name(), first.dir)
	held.signal(syscall.SIGKILL)
	held.wait()
	stopHolding()

	// Its directory remembers the settings and knows the lock. An interrupt frees it.
	started := make(chan *running, 1)
	cloud.Faults().Inject(faults.After(func(faults.Call) { (<-started).signal(syscall.SIGTERM) }), faults.Action("CreateLoadBalancer"), faults.Nth(1))
	resumed := first.start("apply", "--no-wait")
	started <- resumed
	if o := resumed.wait(); o.code != 8 || !strings.Contains(o.stderr, "breaking the lock") {
		t.Fatalf("the resumed run ended with %d, not 8 after breaking its own lock:\n%s", o.code, o.output())
	}

	second.run(0, apply...)
	noError(t, first.Check(t.Context()))
	wantNoTwins(t, first.snapshot().Where(func(r sandbox.Resource) bool { return strings.HasPrefix(r.Name, first.InfraID) }))

	read := func(key string, version *string) []byte {
		object, err := cloud.S3.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new(bucket), Key: &key, VersionId: version})
		noError(t, err)
		defer object.Body.Close()
		content, err := io.ReadAll(object.Body)
		noError(t, err)
		return content
	}
	recorded := func() string {
		var stored struct{ Resources json.RawMessage }
		noError(t, json.Unmarshal(read(key, nil), &stored))
		return string(stored.Resources)
	}
	wantText(t, recorded(), "module.bootstrap[", "private_zone")
	third.run(0, append([]string{"destroy", "bootstrap", "--force"}, state...)...)
	first.run(0, "apply", "--no-wait")
	if machines := first.snapshot().Names(sandbox.KindMachine); !slices.Equal(machines, []string{first.InfraID + "-master-0"}) {
		t.Errorf("after destroy bootstrap and another apply, the machines are %v", machines)
	}
	if strings.Contains(recorded(), "module.bootstrap[") {
		t.Error("the state still records the bootstrap machine")
	}

	first.elsewhere().refused([]string{"apply", "--no-wait"}, "s3://"+bucket+"/"+key)

	// Somebody's lock refuses a destroy before it has marked anything.
	_, err = cloud.S3.PutObject(t.Context(), &s3.PutObjectInput{
		Bucket: new(bucket), Key: new(key + ".tflock"), Body: strings.NewReader(`{"ID": "lock-1", "Who": "pat@elsewhere", "Created": "2026-01-05T10:00:00Z"}`),
	})
	noError(t, err)
	wantText(t, first.run(3, "destroy").stderr, "pat@elsewhere", "--state-unlock=lock-1")
	wantText(t, first.run(0, "apply", "--no-wait", "--state-unlock=lock-1").stderr, "breaking the lock")

	// The sweep runs under the lock, and stops without it.
	sweep := first.newGate(faults.Action("TerminateInstances"))
	destroy := sweep.await(first.start("destroy"))
	wantText(t, string(read(key+".tflock", nil)), "OperationTypePlan")
	for pid, commandLine := range destroy.descendants() {
		if strings.Contains(commandLine, "terraform plan") {
			noError(t, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	if o := destroy.wait(); o.code == 0 || !strings.Contains(o.stderr, "lock is no longer held") {
		t.Fatalf("the destroy that lost its lock ended with %d:\n%s", o.code, o.output())
	}
	sweep.open()

	// A state that is out of reach does not stop it.
	inBucket := func(c faults.Call) bool { return strings.HasPrefix(c.URL, "/"+bucket) }
	restore := cloud.Faults().Inject(faults.Fail(http.StatusServiceUnavailable, "ServiceUnavailable"), inBucket)
	began := time.Now()
	wantText(t, second.run(0, "destroy").stderr, "state was not emptied")
	if took := time.Since(began); took > 3*time.Minute {
		t.Errorf("destroy took %s without its state", took)
	}
	restore()
	if left := first.snapshot().Where(func(r sandbox.Resource) bool { return strings.HasPrefix(r.Name, first.InfraID) }); len(left) > 0 {
		t.Errorf("destroy left %v", left)
	}

	wantText(t, first.run(0, "destroy").stderr, "breaking the lock")
	if left := recorded(); left != "[]" {
		t.Errorf("after destroy the state records %.200s", left)
	}

	history, err := cloud.S3.ListObjectVersions(t.Context(), &s3.ListObjectVersionsInput{Bucket: new(bucket)})
	noError(t, err)
	var everStored []byte
	for _, version := range history.Versions {
		everStored = append(everStored, read(*version.Key, version.VersionId)...)
	}
	wantText(t, string(everStored), "module.bootstrap[")
	first.wantNoSecret("a version of the state", string(everStored))
	if regexp.MustCompile(`"user_data(_base64)?":\s*"[^"]`).Match(everStored) {
		t.Error("a version of the state holds user data")
	}

	remove := func(key, version *string) {
		_, err := cloud.S3.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: new(bucket), Key: key, VersionId: version})
		noError(t, err)
	}
	for _, version := range history.Versions {
		remove(version.Key, version.VersionId)
	}
	for _, marker := range history.DeleteMarkers {
		remove(marker.Key, marker.VersionId)
	}
	_, err = cloud.S3.DeleteBucket(t.Context(), &s3.DeleteBucketInput{Bucket: new(bucket)})
	noError(t, err)
	wantText(t, third.run(0, "destroy").stderr, "state was not emptied")
}

func TestDestroyGoesOnWhenTerraformCannotBeDownloaded(t *testing.T) {
	t.Parallel()
	cloud := startAWS(t, moto.Options{})
	_, err := cloud.S3.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("team-state")})
	noError(t, err)
	s := newWorld(t, cloud, "").newSite(sandbox.ClusterOptions{Held: true})
	state := []string{"--state-backend=s3", "--state-config=bucket=team-state", "--state-config=key=k", "--state-config=use_path_style=true"}
	cloud.Faults().Inject(faults.Fail(http.StatusForbidden, "UnauthorizedOperation"), faults.Action("CreateSubnet"))
	s.run(4, append([]string{"apply", "--no-wait"}, state...)...)

	mirror := httptest.NewServer(http.NotFoundHandler())
	defer mirror.Close()
	bare := s.with("PATH="+t.TempDir(), tools.DirVariable+"="+t.TempDir(), "PROVISIONER_TERRAFORM_MIRROR="+mirror.URL)
	wantText(t, bare.run(0, "destroy").stderr, "going on without the lock", "install terraform", "state was not emptied")
	if left := s.snapshot().Where(func(r sandbox.Resource) bool { return strings.HasPrefix(r.Name, s.InfraID) }); len(left) > 0 {
		t.Errorf("destroy left %v", left)
	}
}

// singleNodeInBorrowedParts uses what the conformance suite does not: a zone
// under another role, and an existing IAM role.
func singleNodeInBorrowedParts(t *testing.T, cloud *moto.Cloud) sample.Options {
	vpc, err := cloud.MakeVPC(t.Context(), "us-east-1a")
	noError(t, err)
	zone, err := cloud.MakePrivateZone(t.Context(), vpc, "demo."+sample.BaseDomain)
	noError(t, err)
	role, err := cloud.IAM.CreateRole(t.Context(), &iam.CreateRoleInput{RoleName: new("borrowed"), AssumeRolePolicyDocument: new(ec2Trust)})
	noError(t, err)
	return sample.Options{
		Subnets: vpc.Private, Internal: true, HostedZone: zone, ControlPlanes: 1, Workers: new(0), OldNames: true,
		Proxy: &sample.Proxy{HTTP: "http://installer:canaryproxy7Q2xK9mW4@proxy.example.test:3128", NoProxy: ".example.test"},
		InstallConfig: "{credentialsMode: Passthrough, compute: [{name: worker, replicas: 0, platform: {aws: {iamRole: borrowed}}}], " +
			"platform: {aws: {hostedZoneRole: '" + *role.Role.Arn + "'}}}",
	}
}

func TestTerraformExportPlans(t *testing.T) {
	t.Parallel()
	// A private cluster in a new VPC is the one whose bootstrap machine is behind NAT.
	options := sample.Options{Zones: []string{"us-east-1a", "us-east-1b"}, OldNames: true, Internal: true}
	s := newWorld(t, startAWS(t, moto.Options{}), "").newSite(sandbox.ClusterOptions{Options: options, Held: true})
	dir := filepath.Join(t.TempDir(), "module")
	s.wantNoMutation("export", func() { s.run(0, "export", "--backend=terraform", "--to", dir) })
	exported := os.DirFS(dir)
	noError(t, fs.WalkDir(exported, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(exported, name)
		s.wantNoSecret(name, string(content))
		return err
	}))

	terraform := func(args ...string) string {
		command := exec.CommandContext(t.Context(), "terraform", append(args, "-no-color")...)
		command.Dir, command.Env = dir, append(slices.Clone(s.env), "GOGC=400")
		output, err := command.CombinedOutput()
		if err != nil || strings.Contains(string(output), "Warning") && args[0] != "init" {
			t.Fatalf("terraform %s: %v\n%s", args[0], err, output)
		}
		return string(output)
	}
	terraform("init", "-input=false")
	terraform("validate")
	plan := terraform("plan", "-input=false")
	wantText(t, plan, "0 to change, 0 to destroy",
		`module.control_plane["`+s.InfraID+`-master-2"].aws_instance.this will be created`,
		`module.bootstrap_nat["`+s.InfraID+`-nat-us-east-1a"].aws_nat_gateway.this will be created`)
	if strings.Contains(plan, "module.bootstrap[") {
		t.Error("without its user data, the module would make a bootstrap machine")
	}
}
