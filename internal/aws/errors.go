package aws

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"

	"provisioner/internal/sweep"
)

// With 30% of calls failing, one call in 70 million runs out of attempts. All
// the pauses of a call add up to about 20 s.
const (
	maxAttempts              = 15
	firstBackoff, maxBackoff = 100 * time.Millisecond, 5 * time.Second
)

func newRetryer() sdk.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = maxAttempts
		// The default budget runs dry under steady throttling, and then fails calls at once.
		o.RateLimiter = ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
			return rand.N(min(firstBackoff<<min(max(attempt-1, 0), maxAttempts), maxBackoff)), nil
		})
		o.Retryables = append(o.Retryables,
			retry.RetryableHTTPStatusCode{Codes: map[int]struct{}{http.StatusTooManyRequests: {}}},
			retry.IsErrorRetryableFunc(func(err error) sdk.Ternary {
				if errors.Is(err, io.ErrUnexpectedEOF) || ErrorCode(err) == "ConcurrentModification" {
					return sdk.TrueTernary
				}
				return sdk.UnknownTernary
			}))
	})
}

func isTransient(err error) bool {
	_, exhausted := errors.AsType[*retry.MaxAttemptsError](err)
	return exhausted || newRetryer().IsErrorRetryable(err)
}

// ErrorCode returns the code with which a service refused a call, or "".
func ErrorCode(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return refusal.ErrorCode()
	}
	return ""
}

// IsNotFound tells whether a service said that the resource does not exist.
func IsNotFound(err error) bool {
	if _, ok := errors.AsType[*credentialsError](err); ok {
		return false
	}
	code := ErrorCode(err)
	return strings.HasSuffix(code, "NotFound") || strings.HasSuffix(code, "NotFoundException") ||
		strings.HasPrefix(code, "NoSuch") || code == "InvalidAMIID.Unavailable"
}

func isDenied(err error) bool {
	return slices.Contains([]string{"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}, ErrorCode(err))
}

// isUnsupported tells whether an endpoint lacks an action altogether.
func isUnsupported(err error) bool {
	if answer, ok := errors.AsType[*awshttp.ResponseError](err); ok && answer.HTTPStatusCode() == http.StatusNotImplemented {
		return true
	}
	return slices.Contains([]string{"UnsupportedOperation", "InvalidAction", "NotImplemented", "UnknownOperationException"}, ErrorCode(err))
}

// unlessGone is for the steps of a removal, where a part that is already gone
// must not pass for the whole being gone.
func unlessGone(err error) error {
	if IsNotFound(err) {
		return nil
	}
	return err
}

// IsInUse tells whether a deletion was refused because something needs the resource.
func IsInUse(err error) bool {
	busy := []string{
		"DependencyViolation", "ResourceInUse", "DeleteConflict", "BucketNotEmpty", "HostedZoneNotEmpty", "FileSystemInUse",
		"VolumeInUse", "IncorrectState", "IncorrectInstanceState", "InvalidState", "OperationAborted",
		"IncorrectFileSystemLifeCycleState", "IncorrectMountTargetState", "EntityTemporarilyUnmodifiable",
	}
	return errors.Is(err, errInUse) || slices.Contains(busy, ErrorCode(err)) || strings.HasSuffix(ErrorCode(err), ".InUse")
}

func classify(err error) sweep.Verdict {
	switch {
	case IsNotFound(err):
		return sweep.Gone
	case IsInUse(err), isTransient(err):
		return sweep.Retry
	default:
		return sweep.Permanent
	}
}

// refusal is a service's answer without the SDK's transport details.
type refusal struct {
	text string
	err  error
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.err }

// concise rewords an error straight from the SDK as "EC2 DeleteVpc: Code: message".
func concise(err error) error {
	call, direct := err.(*smithy.OperationError) //nolint:errorlint // what a wrapper added must not be lost
	answer, answered := errors.AsType[smithy.APIError](err)
	if !direct || !answered {
		return err
	}
	// EC2 follows a denial with a kilobyte that only STS can decode.
	message, _, _ := strings.Cut(answer.ErrorMessage(), " Encoded authorization failure message")
	return &refusal{fmt.Sprintf("%s %s: %s: %s", call.Service(), call.Operation(), answer.ErrorCode(), message), err}
}

// failure says what was being done, and passes nil through.
func failure(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, concise(err))
}

// only keeps the error of a call.
func only[T any](_ T, err error) error { return err }

var errInUse = errors.New("in use")

// inUse is a refusal that we found out by reading, and that may pass.
func inUse(format string, args ...any) error { return &refusal{fmt.Sprintf(format, args...), errInUse} }

// inUseIf is for a code that means "in use" only in one call.
func inUseIf(code string, err error) error {
	if ErrorCode(err) == code {
		return inUse("%v", concise(err))
	}
	return err
}
