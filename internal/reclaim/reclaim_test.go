package reclaim

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"testing"
	"time"
)

const infraID = "demo-x7k2p"

func volume(policy, source string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"PersistentVolume","spec":{"persistentVolumeReclaimPolicy":%q,%s}}`, policy, source)
}

func csi(policy, driver, handle string) string {
	return volume(policy, fmt.Sprintf(`"csi":{"driver":%q,"volumeHandle":%q}`, driver, handle))
}

// api serves one volume on each page, and fails at a volume that is "".
func api(name string, volumes ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		at, _ := strconv.Atoi(r.URL.Query().Get("continue"))
		switch {
		case path.Base(r.URL.Path) == "cluster":
			fmt.Fprintf(w, `{"apiVersion":"config.openshift.io/v1","kind":"Infrastructure","status":{"infrastructureName":%q}}`, name)
		case at == len(volumes):
			fmt.Fprint(w, `{"apiVersion":"v1","kind":"List","items":[]}`)
		case volumes[at] == "":
			w.WriteHeader(http.StatusGone)
		default:
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"List","metadata":{"continue":"%d"},"items":[%s]}`, at+1, volumes[at])
		}
	}
}

// ask goes by a kubeconfig whose current context a login has changed.
func ask(t *testing.T, handler http.HandlerFunc) (map[string]string, error) {
	server := httptest.NewServer(handler)
	defer server.Close()
	return Ask(t.Context(), fmt.Appendf(nil, `{"current-context":"other",
		"clusters":[{"name":"c","cluster":{"server":%q}},{"name":"other","cluster":{"server":"http://127.0.0.1:1"}}],
		"contexts":[{"name":"admin","context":{"cluster":"c"}},{"name":"other","context":{"cluster":"other"}}]}`, server.URL), infraID)
}

func TestEveryFormOfVolumeIsReadAndRetainWins(t *testing.T) {
	const ebs, efs = "ebs.csi.aws.com", "efs.csi.aws.com"
	got, err := ask(t, api(infraID,
		csi("Delete", ebs, "vol-1"), csi("Retain", ebs, "vol-2"),
		csi("Delete", ebs, "vol-3"), csi("Retain", ebs, "vol-3"), csi("Delete", ebs, "vol-3"),
		volume("Delete", `"awsElasticBlockStore":{"volumeID":"aws://us-east-1a/vol-4"}`),
		volume("Recycle", `"cinder":{"volumeID":"cinder-1"}`),
		volume("Delete", `"hostPath":{"path":"/data"}`),
		csi("Delete", efs, "fs-1"), csi("Delete", efs, "fs-1::fsap-1"),
		csi("Delete", efs, "fs-2::fsap-2"), csi("Delete", efs, "fs-3:/directory"),
		csi("Delete", efs, "fs-4:/"), csi("Retain", efs, "fs-4::fsap-4"),
		csi("Delete", "manila.csi.openstack.org", "share-1"),
		volume("Retain", `"csi":{"driver":"manila.csi.openstack.org","volumeHandle":"mine","volumeAttributes":{"shareID":"share-1"}}`),
	))
	want := map[string]string{
		"vol-1": "Delete", "vol-2": "Retain", "vol-3": "Retain", "vol-4": "Delete", "cinder-1": "Recycle",
		"fs-1": "Delete", "fsap-1": "Delete", "fs-2": "Part", "fsap-2": "Delete", "fs-3": "Part", "fs-4": "Retain", "fsap-4": "Retain",
		"share-1": "Retain", "mine": "Retain",
	}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, error %v", got, err)
	}
}

func TestNoVolumesIsAnAnswer(t *testing.T) {
	if got, err := ask(t, api(infraID)); err != nil || got == nil {
		t.Errorf("got %#v, error %v", got, err)
	}
}

func TestHalfAnAnswerOrAnotherClustersIsNone(t *testing.T) {
	goes := csi("Delete", "ebs.csi.aws.com", "vol-1")
	if got, err := ask(t, api(infraID, goes, "")); err == nil || got != nil {
		t.Errorf("a broken listing gave %v, error %v", got, err)
	}
	if got, err := ask(t, api("demo-newer", goes)); err == nil || !strings.Contains(err.Error(), "demo-newer") || got != nil {
		t.Errorf("another cluster gave %v, error %v", got, err)
	}
}

func TestASilentAPICostsSeconds(t *testing.T) {
	t.Parallel()
	start := time.Now()
	_, err := ask(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	if took := time.Since(start); err == nil || took > 2*requestTimeout {
		t.Errorf("took %v, error %v", took, err)
	}
}
