package moto

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

// endpoint forwards to moto, apart from consoles, which the sandbox plays.
func (c *Cloud) endpoint(moto *url.URL) http.Handler {
	forward := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(moto)
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			if key, _ := signer(r.In); key == otherAccessKey {
				r.Out.Header.Set("X-Moto-Account-Id", OtherAccount)
			}
		},
		ErrorLog: log.New(io.Discard, "", 0), // killed clients are normal here
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, service := signer(r); service != "ec2" || c.console == nil {
			forward.ServeHTTP(w, r)
			return
		}
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		if form, _ := url.ParseQuery(string(body)); form.Get("Action") == "GetConsoleOutput" {
			// moto itself gives the error for an instance that it does not have.
			if found, err := c.EC2.DescribeInstances(r.Context(), &ec2.DescribeInstancesInput{InstanceIds: form["InstanceId"]}); err == nil {
				instance := found.Reservations[0].Instances[0]
				text := c.console(tagsOf(instance.Tags)["Name"])
				fmt.Fprintf(w, "<GetConsoleOutputResponse><instanceId>%s</instanceId><output>%s</output></GetConsoleOutputResponse>",
					*instance.InstanceId, base64.StdEncoding.EncodeToString([]byte(text)))
				return
			}
		}
		forward.ServeHTTP(w, r)
	})
}

// signer returns the access key and the service of a request's signature.
func signer(r *http.Request) (key, service string) {
	_, credential, found := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	if !found {
		credential = r.URL.Query().Get("X-Amz-Credential")
	}
	scope := strings.Split(credential, "/") // key, date, region, service, ...
	if len(scope) < 4 {
		return "", "s3"
	}
	return scope[0], scope[3]
}
