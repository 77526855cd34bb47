package aws

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"net"
	"net/http"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
)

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
