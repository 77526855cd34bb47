package aws

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"
	"github.com/cenkalti/backoff/v5"
	"github.com/samber/lo"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

const (
	parallelReads = 8
	// writeLag is how long a new resource may stay unknown to the next call.
	writeLag = 30 * time.Second
)

// Paginator is any of the SDK's paginators.
type Paginator[Page, Options any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*Options)) (*Page, error)
}

// Collect returns the entries of all pages.
func Collect[Entry, Page, Options any](ctx context.Context, pages Paginator[Page, Options]) ([]Entry, error) {
	var all []Entry
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, concise(err)
		}
		all = append(all, *listIn[Entry](page)...)
	}
	return all, nil
}

// listIn finds a request's or a page's list by its type, since the SDK names it differently in each call.
func listIn[Entry any](message any) *[]Entry {
	for field, value := range reflect.ValueOf(message).Elem().Fields() {
		if field.Type == reflect.TypeFor[[]Entry]() {
			return value.Addr().Interface().(*[]Entry)
		}
	}
	panic(fmt.Sprintf("%T has no %T", message, []Entry{}))
}

// readEach reads for every item side by side, and joins the results.
func readEach[In, Out any](ctx context.Context, items []In, read func(context.Context, In) ([]Out, error)) ([]Out, error) {
	results := make([][]Out, len(items))
	err := parallel.Each(ctx, parallelReads, lo.Range(len(items)), func(ctx context.Context, i int) (err error) {
		results[i], err = read(ctx, items[i])
		return err
	})
	return slices.Concat(results...), err
}

type step = parallel.Step

// call makes a step of one call of the SDK.
func call[In, Out, Options any](method func(context.Context, *In, ...func(*Options)) (*Out, error), input *In) step {
	return func(ctx context.Context) error { return only(method(ctx, input)) }
}

// inOrder stops at the first step that fails.
func inOrder(steps ...step) step {
	return func(ctx context.Context) error {
		for _, do := range steps {
			if err := do(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

func together(steps ...step) step {
	return func(ctx context.Context) error { return parallel.Run(ctx, steps...) }
}

// once does nothing after its first success.
func once(do step) step {
	var done memo[bool]
	return func(ctx context.Context) error { return only(done.get(func() (bool, error) { return true, do(ctx) })) }
}

// orGone succeeds if the resource is gone, which the given codes mean too.
func orGone(do step, codes ...string) step {
	return func(ctx context.Context) error { return unlessGone(unlessCode(do(ctx), codes...)) }
}

// removeEach removes the parts side by side, and passes over those that are gone.
func removeEach[T any](parts []T, remove func(T) step) step {
	return func(ctx context.Context) error {
		return parallel.Each(ctx, parallelReads, parts, func(ctx context.Context, part T) error { return unlessGone(remove(part)(ctx)) })
	}
}

// deleteAndPoll starts a slow deletion unless it has begun, and asks how it stands.
func deleteAndPoll(begun bool, start, poll step) step {
	if begun {
		return poll
	}
	return inOrder(once(start), poll)
}

// ErrNotYet asks Repeat for another try.
var ErrNotYet = errors.New("it is not there yet")

// Repeat tries again while a resource is not there yet, or a call fails with one of the codes. A limit of 0 is none.
func Repeat(ctx context.Context, limit time.Duration, do step, codes ...string) error {
	pace := backoff.NewExponentialBackOff()
	pace.InitialInterval, pace.MaxInterval = firstBackoff, maxBackoff
	return only(backoff.Retry(ctx, func() (struct{}, error) {
		err := do(ctx)
		if err != nil && !errors.Is(err, ErrNotYet) && !IsNotFound(err) && !hasCode(err, codes...) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(limit)))
}

// onceVisible is for a call on a new resource, which the service may still be making.
func onceVisible(ctx context.Context, do step) error {
	return Repeat(ctx, writeLag, do, "OperationAborted")
}

// memo keeps the first successful answer to a question.
type memo[T any] struct {
	mu    sync.Mutex
	known bool
	value T
}

func (m *memo[T]) get(ask func() (T, error)) (T, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known {
		return m.value, nil
	}
	value, err := ask()
	m.value, m.known = value, err == nil
	return value, err
}

func convert[From, To any](values []From, f func(From) To) (converted []To) {
	for _, value := range values {
		converted = append(converted, f(value))
	}
	return converted
}

// sortedSet returns each non-empty value once.
func sortedSet(values []string) []string {
	return lo.Compact(slices.Compact(slices.Sorted(slices.Values(values))))
}

// distinct returns the sorted, non-empty values of one field.
func distinct[T any](values []T, field func(T) string) []string {
	return sortedSet(convert(values, field))
}

func text(s *string) string { return sdk.ToString(s) }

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
				passing := errors.Is(err, io.ErrUnexpectedEOF) || hasCode(err, "ConcurrentModification")
				return lo.Ternary(passing, sdk.TrueTernary, sdk.UnknownTernary)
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

func hasCode(err error, codes ...string) bool { return slices.Contains(codes, ErrorCode(err)) }

// unlessCode takes the given refusals for success.
func unlessCode(err error, codes ...string) error {
	return lo.Ternary(hasCode(err, codes...), nil, err)
}

// IsNotFound tells whether a service said that the resource does not exist.
func IsNotFound(err error) bool {
	_, ofLogin := errors.AsType[*credentialsError](err)
	return !ofLogin && notFoundCode.MatchString(ErrorCode(err))
}

var notFoundCode = regexp.MustCompile(`NotFound(Exception)?$|^NoSuch|^InvalidAMIID\.Unavailable$`)

func isDenied(err error) bool {
	return hasCode(err, "AccessDenied", "AccessDeniedException", "UnauthorizedOperation")
}

// isUnsupported tells whether an endpoint lacks an action altogether.
func isUnsupported(err error) bool {
	return hasStatus(err, http.StatusNotImplemented) ||
		hasCode(err, "UnsupportedOperation", "InvalidAction", "NotImplemented", "UnknownOperationException")
}

func hasStatus(err error, statuses ...int) bool {
	answer, answered := errors.AsType[*awshttp.ResponseError](err)
	return answered && slices.Contains(statuses, answer.HTTPStatusCode())
}

// unlessGone is for the steps of a removal, where a part that is already gone
// must not pass for the whole being gone.
func unlessGone(err error) error { return lo.Ternary(IsNotFound(err), nil, err) }

// IsInUse tells whether a deletion was refused because something needs the resource.
func IsInUse(err error) bool {
	return errors.Is(err, errInUse) || strings.HasSuffix(ErrorCode(err), ".InUse") || hasCode(err,
		"DependencyViolation", "ResourceInUse", "DeleteConflict", "BucketNotEmpty", "HostedZoneNotEmpty", "FileSystemInUse",
		"VolumeInUse", "IncorrectState", "IncorrectInstanceState", "InvalidState", "OperationAborted",
		"IncorrectFileSystemLifeCycleState", "IncorrectMountTargetState", "EntityTemporarilyUnmodifiable")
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
