package cli

import (
	"regexp"
	"strings"
	"time"

	"provisioner/backends/terraform/internal/state"
)

// Failure is an error that Terraform reported.
type Failure struct {
	// Subject is what failed, in words.
	Subject string
	// Address is the resource that failed, if one did.
	Address state.Address
	Reason  string
}

var (
	// Neither helps a reader, and the second is a kilobyte that only STS can decode.
	transportDetails = regexp.MustCompile(`https response error StatusCode: \d+, RequestID: [^,]*, (api error )?| Encoded authorization failure message: \S+`)

	permanent = regexp.MustCompile(`(?i)UnauthorizedOperation|AccessDenied|AuthFailure|ExpiredToken|InvalidClientTokenId|` +
		`OverQuota|quota exceeded|ExceedsAvailableQuota|InsufficientInstanceCapacity|InvalidAMIID|No valid host|x509:|but got 40[13]\b`)

	passing = regexp.MustCompile(`(?i)` + strings.Join([]string{
		// The cloud or the way to it was out of order.
		`Throttl|RequestLimitExceeded|PriorRequestNotComplete|(StatusCode:|but got) (429|5\d\d)\b`,
		`\bEOF\b|connection (reset|error|refused)|broken pipe|i/o timeout|handshake timeout|server closed`,
		// A repeated request met its own first result, which can be adopted.
		`already.?(exists|allocated|associated|attached|has)|Duplicate|Conflict|but got 409\b`,
		// A read lagged behind a write.
		`\.NotFound|couldn't find resource|empty result|non-existent remote object|Root object was present`,
		`InvalidVPCId|NoSuchEntity|\b(Subnet|LoadBalancer|TargetGroup|Listener)NotFound`,
	}, "|"))

	noProvider = regexp.MustCompile(`^Failed to (install provider|(query available|resolve) provider packages)`)

	lockField = regexp.MustCompile(`(?m)^\s*(ID|Who|Created):\s+(.*\S)`)
)

func (f *Failure) Error() string {
	return f.Subject + ": " + transportDetails.ReplaceAllString(f.Reason, "")
}

// Passing reports whether another attempt may succeed with nothing changed.
func (f *Failure) Passing() bool {
	return f.Lock() == nil && !permanent.MatchString(f.Reason) && passing.MatchString(f.Reason)
}

// LacksProvider reports whether init could not get a provider.
func (f *Failure) LacksProvider() bool { return noProvider.MatchString(f.Reason) }

// Lock is a hold on a state.
type Lock struct {
	ID string
	// Who is user@host.
	Who     string
	Created time.Time
}

// Lock returns the lock that was in the way, or nil.
func (f *Failure) Lock() *Lock {
	_, info, found := strings.Cut(f.Reason, "Lock Info:")
	if !found {
		return nil
	}
	fields := map[string]string{}
	for _, match := range lockField.FindAllStringSubmatch(info, -1) {
		fields[match[1]] = match[2]
	}
	created, _ := time.Parse("2006-01-02 15:04:05 -0700 MST", fields["Created"]) // a zero time is no run's
	return &Lock{ID: fields["ID"], Who: fields["Who"], Created: created}
}
