package openstack

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"provisioner/internal/shim"
)

func (c *Cloud) stageForTest(t *testing.T, ignition string) (userData []byte, token string) {
	t.Helper()
	userData, err := c.StageBootstrap(t.Context(), testDescription(), []byte(ignition))
	noError(t, err)
	return userData, shim.Header(userData, tokenHeader)
}

func (c *Cloud) captureWarnings() *strings.Builder {
	var log strings.Builder
	c.log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return &log
}

func TestEveryRunsTokenIsRevokedAndNoLogin(t *testing.T) {
	for name, tc := range map[string]struct {
		who auth
		end func(*Cloud, context.Context) error
	}{
		"served":            {auth{Username: "u", Password: "secret-password", ProjectID: testProject}, (*Cloud).RevokeBootstrapAccess},
		"destroy bootstrap": {auth{ApplicationID: "a", ApplicationSecret: "secret-of-a"}, (*Cloud).RemoveBootstrap},
		"destroy":           {auth{Token: "the-operators", ProjectID: testProject}, (*Cloud).destroyAll},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			earlier, later := f.openAs(tc.who), f.openAs(tc.who)
			_, older := earlier.stageForTest(t, "config")
			_, newer := later.stageForTest(t, "config")
			if stored := fmt.Sprint(f.stored); !f.tokens[older] || !f.tokens[newer] || strings.Contains(stored, older) || strings.Contains(stored, newer) {
				t.Fatalf("the tokens %q and %q must be valid, and not in %s", older, newer, stored)
			}
			last := f.openAs(tc.who)
			warnings := last.captureWarnings()
			noError(t, tc.end(last, t.Context()))
			noError(t, tc.end(last, t.Context()))
			wantEqual(t, map[string]bool{earlier.provider.Token(): true, later.provider.Token(): true, last.provider.Token(): true}, f.tokens)
			wantEqual(t, 2, len(f.callsLike("DELETE identity")))
			wantEqual(t, "", warnings.String())
		})
	}
}

func TestATokenGoesWithTheImageThatItWasFor(t *testing.T) {
	f := newFake(t)
	c := f.open()
	_, older := c.stageForTest(t, "first")
	_, newer := c.stageForTest(t, "second")
	wantEqual(t, []bool{false, true}, []bool{f.tokens[older], f.tokens[newer]})
}

func TestAnotherLoginRevokesWhatNovaShowsItAndOtherwiseWarns(t *testing.T) {
	f := newFake(t)
	userData, token := f.open().stageForTest(t, "config")
	f.add("compute/servers", `{"name": "$ID-bootstrap", `+ownedServer+`}`)
	other := f.openAs(auth{Username: "other", Password: "another-password", ProjectID: testProject})
	warnings := other.captureWarnings()
	if noError(t, other.RevokeBootstrapAccess(t.Context())); !f.tokens[token] || !strings.Contains(warnings.String(), "cannot be revoked, and holds until") {
		t.Errorf("the warnings are %q", warnings)
	}
	f.stored["compute/servers"][0]["OS-EXT-SRV-ATTR:user_data"] = userData
	noError(t, other.destroyAll(t.Context()))
	wantEqual(t, false, f.tokens[token])
}

func TestABareTokenThatYieldsNoOtherIsNeverRevoked(t *testing.T) {
	f := newFake(t)
	c := f.openAs(auth{Token: "the-operators", ProjectID: testProject})
	warnings := c.captureWarnings()
	f.answer("POST identity/auth/tokens", http.StatusForbidden, nil)
	if _, token := c.stageForTest(t, "config"); token != c.provider.Token() || !strings.Contains(warnings.String(), "it is your own") {
		t.Errorf("the token is %q, and the warnings are %q", token, warnings)
	}
	noError(t, c.destroyAll(t.Context()))
	wantEqual(t, nil, f.callsLike("DELETE identity"))
}
