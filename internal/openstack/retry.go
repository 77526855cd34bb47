package openstack

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"provisioner/internal/progress"
)

// With the default pace these last about 90 s, 25 s and 4 s.
const (
	throttledTries   = 16
	failingTries     = 8
	unreachableTries = 5
)

const (
	// No pause is longer than 2^5 paces.
	maxDoublings  = 5
	maxRetryAfter = time.Minute
	createTries   = 6
	// A create without an answer is looked for this often before it is repeated.
	settlingLooks = 3
)

// retry is gophercloud's hook for a failed request; nil sends it again. A
// request that creates is sent again only if it cannot have been acted on.
func (s *Session) retry(ctx context.Context, method, url string, options *gophercloud.RequestOpts, err error, failures uint) error {
	var tries uint
	var atLeast time.Duration
	repeatable := method != http.MethodPost || strings.HasSuffix(url, "/auth/tokens")
	reply, answered := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	if answered {
		err = newAPIError(reply)
		seconds, _ := strconv.Atoi(reply.ResponseHeader.Get("Retry-After")) // absent is zero
		atLeast = min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	switch {
	case options.RawBody != nil || ctx.Err() != nil: // a stream is spent
	case answered && throttled(reply):
		tries = throttledTries
	case neverSent(err):
		tries = unreachableTries
	case repeatable && outcomeUnknown(err):
		tries = failingTries
	}
	if failures >= tries {
		return err
	}
	s.log.Debug("retrying an OpenStack request", "method", method, "url", url, "error", err)
	if pauseErr := sleep(ctx, max(atLeast, s.backoff(int(failures)-1))); pauseErr != nil {
		return fmt.Errorf("%w after: %w", pauseErr, err)
	}
	return nil
}

func neverSent(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect")
}

// outcomeUnknown reports whether the cloud may or may not have acted.
func outcomeUnknown(err error) bool {
	if refusal, ok := errors.AsType[*apiError](err); ok {
		return refusal.reply.Actual >= http.StatusInternalServerError || refusal.reply.Actual == http.StatusRequestTimeout
	}
	return err != nil && !Permanent(err)
}

func (s *Session) backoff(try int) time.Duration {
	pause := s.pace << min(try, maxDoublings)
	return pause*3/4 + rand.N(pause/2)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// creation is how to find and make one resource. No OpenStack create takes an
// idempotency key, so finding is the only defence against a duplicate.
type creation[T any] struct {
	kind, name string
	// find returns nil if there is none.
	find   func(context.Context) (*T, error)
	create func(context.Context) (*T, error)
}

// ensure returns the resource, and makes it only if it is not there.
func ensure[T any](ctx context.Context, s *Session, c creation[T]) (*T, error) {
	found, err := c.find(ctx)
	if err != nil {
		return nil, fmt.Errorf("look for %s %s: %w", c.kind, c.name, err)
	}
	for try := 1; found == nil; try++ {
		progress.Resource(s.log, c.kind, c.name, progress.Creating)
		made, createErr := c.create(ctx)
		if createErr == nil {
			progress.Resource(s.log, c.kind, c.name, progress.Created)
			return made, nil
		}
		// A refusal may be the work of an earlier request that arrived late, ours or
		// a killed run's: it has taken the address, the volume or the last of a quota.
		refused := !outcomeUnknown(createErr)
		if refused && try == 1 {
			found, err = c.find(ctx)
		} else {
			found, err = c.findOnceSettled(ctx, s)
		}
		worthRepeating := !refused || (try > 1 && isConflict(createErr))
		if found != nil {
			progress.Resource(s.log, c.kind, c.name, progress.Adopted)
		} else if err != nil || !worthRepeating || try == createTries {
			return nil, fmt.Errorf("create %s %s: %w", c.kind, c.name, errors.Join(createErr, err))
		}
	}
	return found, nil
}

// findOnceSettled allows for a request that the cloud is still working on.
func (c creation[T]) findOnceSettled(ctx context.Context, s *Session) (found *T, err error) {
	for look := 0; look < settlingLooks && found == nil && err == nil; look++ {
		if err = sleep(ctx, s.backoff(look+2)); err == nil {
			found, err = c.find(ctx)
		}
	}
	return found, err
}

// await polls until observe returns no observation.
func (s *Session) await(ctx context.Context, name string, limit time.Duration, observe func(context.Context) (string, error)) error {
	observation, err := observe(ctx)
	if observation == "" || err != nil {
		return err
	}
	wait := progress.StartWait(s.log, name)
	defer wait.End()
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for try := 0; observation != "" && err == nil; try++ {
		wait.Observe(observation)
		if err = sleep(limited, s.backoff(1+try/4)); err == nil {
			observation, err = observe(limited)
		}
	}
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("waited %s for %s: %s", limit, name, wait.Last())
	}
	return err
}
