package aws

import (
	"context"
	"slices"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/cenkalti/backoff/v5"
	"github.com/samber/lo"

	"provisioner/internal/parallel"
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
func Collect[Page, Options, Entry any](ctx context.Context, pages Paginator[Page, Options], entries func(*Page) []Entry) ([]Entry, error) {
	var all []Entry
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, concise(err)
		}
		all = append(all, entries(page)...)
	}
	return all, nil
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
	return func(ctx context.Context) error {
		if err := do(ctx); !slices.Contains(codes, ErrorCode(err)) {
			return unlessGone(err)
		}
		return nil
	}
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

// onceVisible repeats a call on a resource that was just made while the service
// does not know it yet, or is still busy making it.
func onceVisible(ctx context.Context, do step) error {
	pace := backoff.NewExponentialBackOff()
	pace.InitialInterval, pace.MaxInterval = firstBackoff, maxBackoff
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := do(ctx)
		if err != nil && !IsNotFound(err) && ErrorCode(err) != "OperationAborted" {
			return struct{}{}, backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(writeLag))
	return err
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

func (m *memo[T]) forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.known = false
}

func convert[From, To any](values []From, f func(From) To) []To {
	var converted []To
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

// text reads an optional string of the SDK.
func text(s *string) string { return sdk.ToString(s) }
