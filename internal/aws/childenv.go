package aws

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/samber/lo"
)

// ChildEnv returns the AWS_* variables of a child process. They hold no key:
// the child asks a loopback endpoint for our current credentials, and so renews
// when we do, whatever our source is.
func (c *Cloud) ChildEnv(ctx context.Context) ([]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.server == nil {
		server, err := serveCredentials(ctx, c.config.Credentials)
		if err != nil {
			return nil, fmt.Errorf("offer the AWS credentials to child processes: %w", err)
		}
		c.secrets.Add(server.token)
		c.server = server
	}
	env := map[string]string{
		"AWS_CONTAINER_CREDENTIALS_FULL_URI": c.server.url,
		"AWS_CONTAINER_AUTHORIZATION_TOKEN":  c.server.token,
		// The shared files come before that endpoint in the credential chain.
		"AWS_CONFIG_FILE":             os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_EC2_METADATA_DISABLED":   "true",
		"AWS_REGION":                  c.id.Region,
		"AWS_MAX_ATTEMPTS":            strconv.Itoa(maxAttempts),
	}
	c.addEndpoints(env)
	if bundle := c.caBundle(); bundle != "" {
		absolute, err := filepath.Abs(bundle)
		if err != nil {
			return nil, fmt.Errorf("find the AWS CA bundle: %w", err)
		}
		env["AWS_CA_BUNDLE"] = absolute
	}
	return sortedSet(lo.MapToSlice(env, func(name, value string) string { return name + "=" + value })), nil
}

func (c *Cloud) addEndpoints(env map[string]string) {
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "AWS_ENDPOINT_URL") || name == "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS" {
			env[name] = value
		}
	}
	for suffix, endpoint := range map[string]*string{
		"":                             c.config.BaseEndpoint,
		"_EC2":                         c.EC2.Options().BaseEndpoint,
		"_ELASTIC_LOAD_BALANCING":      c.ClassicELB.Options().BaseEndpoint,
		"_ELASTIC_LOAD_BALANCING_V2":   c.ELB.Options().BaseEndpoint,
		"_IAM":                         c.IAM.Options().BaseEndpoint,
		"_RESOURCE_GROUPS_TAGGING_API": c.tagging.Options().BaseEndpoint,
		"_ROUTE_53":                    c.Route53.Options().BaseEndpoint,
		"_S3":                          c.S3.Options().BaseEndpoint,
		"_STS":                         c.sts.Options().BaseEndpoint,
	} {
		if endpoint != nil && (suffix == "" || *endpoint != sdk.ToString(c.config.BaseEndpoint)) {
			env["AWS_ENDPOINT_URL"+suffix] = *endpoint
		}
	}
	options := c.EC2.Options().EndpointOptions
	if options.UseFIPSEndpoint == sdk.FIPSEndpointStateEnabled {
		env["AWS_USE_FIPS_ENDPOINT"] = "true"
	}
	if options.UseDualStackEndpoint == sdk.DualStackEndpointStateEnabled {
		env["AWS_USE_DUALSTACK_ENDPOINT"] = "true"
	}
}

func (c *Cloud) caBundle() (path string) {
	for _, source := range c.config.ConfigSources {
		switch source := source.(type) {
		case config.EnvConfig:
			path = cmp.Or(path, source.CustomCABundle)
		case config.SharedConfig:
			path = cmp.Or(path, source.CustomCABundle)
		}
	}
	return path
}

// Close stops offering credentials to child processes.
func (c *Cloud) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	server := c.server
	if server == nil {
		return nil
	}
	c.server = nil
	return server.http.Close()
}

// credentialServer speaks the SDKs' container credentials protocol. The token
// keeps out the host's other users.
type credentialServer struct {
	url, token string
	source     sdk.CredentialsProvider
	http       *http.Server
}

func serveCredentials(ctx context.Context, source sdk.CredentialsProvider) (*credentialServer, error) {
	var config net.ListenConfig
	listener, err := config.Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &credentialServer{url: "http://" + listener.Addr().String() + "/", token: rand.Text(), source: source}
	s.http = &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = s.http.Serve(listener) }() // it ends only by Close
	return s, nil
}

func (s *credentialServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply := func(status int, body map[string]any) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body) // a child that hung up asks again
	}
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte(s.token)) != 1 {
		reply(http.StatusForbidden, map[string]any{"code": "AccessDenied", "message": "wrong token"})
		return
	}
	current, err := s.source.Retrieve(r.Context())
	if err != nil {
		// Not a 5xx, which the child would retry in vain.
		reply(http.StatusBadRequest, map[string]any{"code": "CredentialsUnavailable", "message": err.Error()})
		return
	}
	body := map[string]any{"AccessKeyId": current.AccessKeyID, "SecretAccessKey": current.SecretAccessKey, "Token": current.SessionToken}
	if current.CanExpire {
		body["Expiration"] = current.Expires.UTC().Format(time.RFC3339)
	}
	reply(http.StatusOK, body)
}
