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

	"provisioner/internal/poll"
	"provisioner/internal/progress"
)

const (
	// With the default pace these last about 90 s, 25 s and 4 s.
	throttledTries   = 16
	failingTries     = 8
	unreachableTries = 5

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
	if pauseErr := poll.Sleep(ctx, max(atLeast, s.backoff(int(failures)-1))); pauseErr != nil {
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
		if err = poll.Sleep(limited, s.backoff(1+try/4)); err == nil {
			observation, err = observe(limited)
		}
	}
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("waited %s for %s: %s", limit, name, wait.Last())
	}
	return err
}
