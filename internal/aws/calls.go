package aws

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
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

// onceVisible repeats a call on a resource that was just made while the service
// does not know it yet, or is still busy making it.
func onceVisible(ctx context.Context, call func() error) error {
	pace := backoff.NewExponentialBackOff()
	pace.InitialInterval, pace.MaxInterval = firstBackoff, maxBackoff
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := call()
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
