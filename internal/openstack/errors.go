package openstack

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/samber/lo"

	"provisioner/internal/model"
)

const maxMessageLength = 400

// apiError is a refusal, as the one line that the service meant for people.
type apiError struct {
	reply gophercloud.ErrUnexpectedResponseCode
	// code is the service's own name for the error, such as OverQuota.
	code, message string
}

var markup = regexp.MustCompile(`(?s)<head>.*</head>|<[^>]*>`)

// newAPIError reads each service's envelope: one member that holds a message
// (Keystone, Nova, Neutron, Cinder, Manila), a flat one (Glance, Octavia), or
// HTML (Swift, and any proxy in front).
func newAPIError(reply gophercloud.ErrUnexpectedResponseCode) *apiError {
	type fault struct{ Type, Message, Faultstring string }
	var found fault
	var members map[string]json.RawMessage
	if json.Unmarshal(reply.Body, &members) == nil {
		_ = json.Unmarshal(reply.Body, &found) // whatever does not fit stays empty
		for _, member := range members {
			_ = json.Unmarshal(member, &found)
		}
	}
	text := cmp.Or(found.Message, found.Faultstring, string(reply.Body))
	message := []rune(strings.Join(strings.Fields(markup.ReplaceAllString(text, " ")), " "))
	return &apiError{reply, cmp.Or(found.Type, http.StatusText(reply.Actual)), string(message[:min(len(message), maxMessageLength)])}
}

func (e *apiError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("HTTP %d %s: %s", e.reply.Actual, e.code, e.message), ": ")
}

func (e *apiError) Unwrap() error { return e.reply }

// failure is an outcome that no retry changes, such as a server in ERROR.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func failuref(format string, args ...any) error { return failure{fmt.Errorf(format, args...)} }

// Permanent reports whether trying again unchanged cannot help: the request was
// denied, invalid or over quota, or the credentials have expired.
func Permanent(err error) bool {
	if _, failed := errors.AsType[failure](err); failed {
		return true
	}
	if renewal, ok := errors.AsType[*gophercloud.ErrUnableToReauthenticate](err); ok {
		return Permanent(renewal.ErrReauth)
	}
	if refusal, ok := errors.AsType[*apiError](err); ok {
		if refusal.reply.Actual == http.StatusConflict {
			return refusal.code == "OverQuota" || strings.HasPrefix(refusal.code, "IpAddress") || refusal.code == "ExternalIpAddressExhausted"
		}
		return refusal.reply.Actual < http.StatusInternalServerError && !throttled(refusal.reply) && refusal.reply.Actual != http.StatusRequestTimeout
	}
	_, misconfigured := errors.AsType[*model.ConfigError](err)
	return misconfigured || isCertificateError(err)
}

// throttled includes Swift's 498, and the 413 with which older services limit rates.
func throttled(reply gophercloud.ErrUnexpectedResponseCode) bool {
	const swiftRateLimited = 498
	wait := reply.ResponseHeader.Get("Retry-After")
	return reply.Actual == http.StatusTooManyRequests || reply.Actual == swiftRateLimited ||
		(reply.Actual == http.StatusRequestEntityTooLarge && wait != "" && wait != "0")
}

func isCertificateError(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

func isNotFound(err error) bool { return gophercloud.ResponseCodeIs(err, http.StatusNotFound) }

func isConflict(err error) bool { return gophercloud.ResponseCodeIs(err, http.StatusConflict) }

func isDenied(err error) bool {
	return gophercloud.ResponseCodeIs(err, http.StatusUnauthorized) || gophercloud.ResponseCodeIs(err, http.StatusForbidden)
}

func ignoreNotFound(err error) error { return lo.Ternary(isNotFound(err), nil, err) }
