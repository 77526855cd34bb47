package openstack

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"provisioner/internal/model"
)

const variablesSource = "the OS_* variables"

// variables pairs the OS_* names with the fields that they stand for.
func (e *cloudEntry) variables() map[string]*string {
	all := map[string]*string{
		"OS_AUTH_TYPE": &e.AuthType, "OS_REGION_NAME": &e.Region, "OS_ENDPOINT_TYPE": &e.EndpointType,
		"OS_CACERT": &e.CACert, "OS_CERT": &e.Cert, "OS_KEY": &e.Key,
	}
	for field, value := range reflect.ValueOf(&e.Auth).Elem().Fields() { // each is named as in clouds.yaml
		all["OS_"+strings.ToUpper(strings.TrimSuffix(field.Tag.Get("yaml"), ",omitempty"))] = value.Addr().Interface().(*string)
	}
	return all
}

func entryFromVariables(getenv func(string) string) cloudEntry {
	var e cloudEntry
	for name, field := range e.variables() {
		*field = getenv(name)
	}
	e.Auth.Token = cmp.Or(e.Auth.Token, getenv("OS_AUTH_TOKEN"))
	return e
}

// applyOverrides lets variables say how to connect, and supply a secret that
// the file leaves out. They never change who logs in, or to which project.
func (e *cloudEntry) applyOverrides(getenv func(string) string) error {
	e.Region = cmp.Or(getenv("OS_REGION_NAME"), e.Region)
	if err := e.chooseRegion(); err != nil {
		return err
	}
	e.EndpointType = cmp.Or(getenv("OS_INTERFACE"), getenv("OS_ENDPOINT_TYPE"), e.EndpointType)
	e.CACert = cmp.Or(getenv("OS_CACERT"), e.CACert)
	e.Cert = cmp.Or(getenv("OS_CERT"), e.Cert)
	e.Key = cmp.Or(getenv("OS_KEY"), e.Key)
	if e.Auth.Token == "" {
		e.Auth.Password = cmp.Or(e.Auth.Password, getenv("OS_PASSWORD"))
	}
	e.Auth.ApplicationSecret = cmp.Or(e.Auth.ApplicationSecret, getenv("OS_APPLICATION_CREDENTIAL_SECRET"))
	if value := getenv("OS_INSECURE"); value != "" {
		insecure, err := strconv.ParseBool(value)
		if err != nil {
			return fmt.Errorf("OS_INSECURE is %q, and must be true or false", value)
		}
		e.Insecure, e.Verify = insecure, nil
	}
	return nil
}

// delegated spells this session's login in the one form that every client reads
// alike. It takes names and IDs from Keystone's answer: Terraform's provider,
// for one, cannot log in by user ID, and has its own defaults for domains.
func (s *Session) delegated() cloudEntry {
	given := s.credentials.entry
	e := cloudEntry{
		Auth:   auth{URL: given.Auth.URL},
		Region: s.region, EndpointType: string(s.availability), Insecure: s.credentials.insecure(),
		CACert: given.CACert, Cert: given.Cert, Key: given.Key,
	}
	a, opts := &e.Auth, s.authOptions
	switch {
	case opts.TokenID != "" || opts.Scope.TrustID != "": // Terraform knows no trusts
		a.Token = s.provider.Token()
	case opts.ApplicationCredentialID != "":
		a.ApplicationID, a.ApplicationSecret = opts.ApplicationCredentialID, opts.ApplicationCredentialSecret
	case opts.ApplicationCredentialName != "":
		a.ApplicationName, a.ApplicationSecret = opts.ApplicationCredentialName, opts.ApplicationCredentialSecret
		a.Username, a.UserDomainID = s.user.Name, s.user.Domain.ID
	default:
		a.Username, a.UserDomainID = s.user.Name, s.user.Domain.ID
		a.Password, a.ProjectID = opts.Password, s.project.ID
	}
	return e
}

// ChildEnv returns the OS_* variables with which a child logs in as we did.
func (s *Session) ChildEnv(context.Context) ([]string, error) {
	e := s.delegated()
	env := []string{
		"OS_INSECURE=" + strconv.FormatBool(e.Insecure),
		"OS_ALLOW_REAUTH=" + strconv.FormatBool(e.Auth.Token == ""),
	}
	for name, field := range e.variables() {
		if *field != "" {
			env = append(env, name+"="+*field)
		}
	}
	slices.Sort(env)
	return env, nil
}

// CredentialsFromVariables reads what ChildEnv passes. Without OS_AUTH_URL it
// is LoadCredentials; with it, no clouds.yaml that lies about is read.
func CredentialsFromVariables(getenv func(string) string) (*Credentials, error) {
	if getenv("OS_AUTH_URL") == "" {
		return LoadCredentials("", getenv)
	}
	c := &Credentials{Source: variablesSource, entry: entryFromVariables(getenv)}
	if err := cmp.Or(c.entry.applyOverrides(getenv), c.readTLSFiles(getenv("HOME"), ".")); err != nil {
		return nil, model.Refuse("%s: %w", c.Source, err)
	}
	return c, nil
}
