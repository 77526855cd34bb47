package aws

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"provisioner/internal/redact"
)

const credentialsRemedy = "set AWS_PROFILE or the AWS_ACCESS_KEY_ID variables, or log in again, and run the same command"

func renewEarly(o *sdk.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }

func (c *Cloud) credentialOptions() []func(*config.LoadOptions) error {
	withEndpoint := func(client *sts.Client) *sts.Client {
		return sts.New(client.Options(), func(o *sts.Options) { c.override("sts", &o.BaseEndpoint) })
	}
	return []func(*config.LoadOptions) error{
		config.WithCredentialsCacheOptions(renewEarly),
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
			o.TokenProvider = askForMFACode
			// A presigned URL dies with its session, and the SDK's default is 15 minutes.
			if o.Duration == 0 {
				o.Duration = time.Hour
			}
			if client, ok := o.Client.(*sts.Client); ok {
				o.Client = withEndpoint(client)
			}
		}),
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
			if client, ok := o.Client.(*sts.Client); ok {
				o.Client = withEndpoint(client)
			}
		}),
	}
}

// askForMFACode talks to the terminal itself, since stdout is for results.
func askForMFACode() (string, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return "", errors.New("the profile needs an MFA code and there is no terminal to ask on")
	}
	defer func() { _ = terminal.Close() }()
	if _, err := fmt.Fprint(terminal, "AWS MFA code: "); err != nil {
		return "", err
	}
	code, err := bufio.NewReader(terminal).ReadString('\n')
	return strings.TrimSpace(code), err
}

// watchedCredentials registers each secret that its source issues.
type watchedCredentials struct {
	source  sdk.CredentialsProvider
	secrets *redact.Set

	mu   sync.Mutex
	last sdk.Credentials
}

func (w *watchedCredentials) Retrieve(ctx context.Context) (sdk.Credentials, error) {
	current, err := w.source.Retrieve(ctx)
	if err != nil {
		return current, &credentialsError{withoutProcessOutput(err)}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if current != w.last {
		w.last = current
		w.secrets.Add(current.SecretAccessKey, current.SessionToken)
	}
	return current, nil
}

// withoutProcessOutput replaces the SDK's error for a credential_process whose
// output does not parse. It quotes all of that output, keys included.
func withoutProcessOutput(err error) error {
	if failed, ok := errors.AsType[*processcreds.ProviderError](err); ok && strings.Contains(failed.Error(), "parse failed of process output") {
		return errors.New("the profile's credential_process did not print one valid JSON object and nothing else (its output is withheld, as it may hold keys)")
	}
	return err
}

// credentialsError is not retried, since the source has its own retries.
type credentialsError struct{ err error }

func (e *credentialsError) Error() string        { return e.err.Error() }
func (e *credentialsError) Unwrap() error        { return e.err }
func (e *credentialsError) RetryableError() bool { return false }

// credentialsLasting renews the credentials if they would end within d, and
// returns them. They may still end sooner.
func (c *Cloud) credentialsLasting(ctx context.Context, d time.Duration) (sdk.Credentials, error) {
	current, err := c.config.Credentials.Retrieve(ctx)
	if err != nil || !current.CanExpire || time.Until(current.Expires) >= d {
		return current, err
	}
	if watched, ok := c.config.Credentials.(*watchedCredentials); ok {
		if cache, ok := watched.source.(*sdk.CredentialsCache); ok {
			cache.Invalidate()
		}
	}
	return c.config.Credentials.Retrieve(ctx)
}
