package moto

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"provisioner/internal/sandbox/faults"
)

// dialect is AWS's protocols, as the fault proxy needs them.
type dialect struct{}

func (dialect) Describe(r *http.Request, call *faults.Call) {
	_, call.Service = signer(r)
	switch call.Service {
	case "s3":
		call.Action = s3Action(r)
	case "route53":
		call.Action = route53Action(r)
	default:
		form, _ := url.ParseQuery(call.Body) // a JSON body has no Action
		_, target, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
		call.Action = cmp.Or(target, form.Get("Action"), r.Method+" "+r.URL.Path)
	}
	reads := []string{"Describe", "Get", "List", "Head", "Simulate", "AssumeRole", "GET "}
	call.Claim = call.Action == "PutObject" && strings.Contains(r.URL.Path, "-provisioner/") && r.Header.Get("If-Match") != ""
	call.Mutating = !call.Claim && !strings.Contains(call.Body, "&DryRun=true") &&
		!slices.ContainsFunc(reads, func(verb string) bool { return strings.HasPrefix(call.Action, verb) })
}

// s3Action follows S3's own pattern of a verb, Bucket or Object, and a part.
func s3Action(r *http.Request) string {
	query := r.URL.Query()
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	verb := r.Method[:1] + strings.ToLower(r.Method[1:])
	switch {
	case query.Has("x-id"):
		return query.Get("x-id")
	case bucket == "":
		return "ListBuckets"
	case query.Has("delete"):
		return "DeleteObjects"
	case query.Has("versions"):
		return "ListObjectVersions"
	case query.Has("list-type"):
		return "ListObjectsV2"
	case key != "":
		return verb + "Object"
	case r.Method == http.MethodPut && len(query) == 0:
		return "CreateBucket"
	}
	for part := range query {
		if len(query) == 1 && part != "" {
			return verb + "Bucket" + strings.ToUpper(part[:1]) + part[1:]
		}
	}
	return verb + "Bucket"
}

func route53Action(r *http.Request) string {
	path := strings.Split(strings.Trim(r.URL.Path, "/"), "/")[1:] // less the API's version
	switch {
	case len(path) > 2 && path[0] == "tags":
		path[2] = "ID"
	case len(path) > 1 && path[0] != "tags":
		path[1] = "ID"
	}
	call := r.Method + " " + strings.Join(path, "/")
	return cmp.Or(map[string]string{
		"POST hostedzone":          "CreateHostedZone",
		"GET hostedzone":           "ListHostedZones",
		"GET hostedzonesbyname":    "ListHostedZonesByName",
		"GET hostedzone/ID":        "GetHostedZone",
		"DELETE hostedzone/ID":     "DeleteHostedZone",
		"GET hostedzone/ID/rrset":  "ListResourceRecordSets",
		"POST hostedzone/ID/rrset": "ChangeResourceRecordSets",
		"GET change/ID":            "GetChange",
		"POST tags/hostedzone":     "ListTagsForResources",
		"GET tags/hostedzone/ID":   "ListTagsForResource",
		"POST tags/hostedzone/ID":  "ChangeTagsForResource",
	}[call], call)
}

func (dialect) Refuse(w http.ResponseWriter, call faults.Call, status int, code string) {
	const message = "injected by the sandbox"
	detail := fmt.Sprintf("<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
	w.Header().Set("Content-Type", "text/xml")
	switch call.Service {
	case "s3":
	case "ec2":
		detail = "<Response><Errors>" + detail + "</Errors></Response>"
	case "iam", "sts", "route53", "elasticloadbalancing":
		detail = "<ErrorResponse>" + detail + "</ErrorResponse>"
	default:
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Amzn-Errortype", code)
		detail = fmt.Sprintf(`{"__type":%q,"message":%q}`, code, message)
	}
	w.WriteHeader(status)
	fmt.Fprint(w, detail)
}

func (d dialect) Throttle(w http.ResponseWriter, call faults.Call) {
	switch call.Service {
	case "ec2":
		d.Refuse(w, call, http.StatusServiceUnavailable, "RequestLimitExceeded")
	case "s3":
		d.Refuse(w, call, http.StatusServiceUnavailable, "SlowDown")
	case "iam", "sts", "route53", "elasticloadbalancing":
		d.Refuse(w, call, http.StatusBadRequest, "Throttling")
	default:
		d.Refuse(w, call, http.StatusBadRequest, "ThrottlingException")
	}
}
