package model

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"syscall"
)

// ConfigError marks a failure that the user's input or set-up caused, so that
// trying again unchanged cannot help.
type ConfigError struct{ Err error }

func (e *ConfigError) Error() string { return e.Err.Error() }

func (e *ConfigError) Unwrap() error { return e.Err }

// Refuse returns a ConfigError.
func Refuse(format string, args ...any) error {
	return &ConfigError{Err: fmt.Errorf(format, args...)}
}

// AsConfigError blames the user's set-up for err, unless err is nil or an outage.
func AsConfigError(err error) error {
	if err == nil || IsOutage(err) {
		return err
	}
	return &ConfigError{Err: err}
}

// IsOutage reports whether a service, the network or the disk failed, so that
// the same command may well work later.
func IsOutage(err error) bool {
	if _, decided := errors.AsType[*ConfigError](err); decided {
		return false
	}
	causes := []error{context.DeadlineExceeded, syscall.ENOSPC, syscall.EDQUOT, syscall.EIO}
	if slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) }) {
		return true
	}
	if request, ok := errors.AsType[*url.Error](err); ok && (errors.Is(request, io.EOF) || errors.Is(request, io.ErrUnexpectedEOF)) {
		return true
	}
	// These are how the AWS SDK and gophercloud give a reply's status.
	var aws interface{ HTTPStatusCode() int }
	var openStack interface{ GetStatusCode() int }
	status := 0
	if errors.As(err, &aws) {
		status = aws.HTTPStatusCode()
	} else if errors.As(err, &openStack) {
		status = openStack.GetStatusCode()
	}
	_, unreachable := errors.AsType[*net.OpError](err)
	return unreachable || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
}
