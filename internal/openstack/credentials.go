package openstack

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"provisioner/internal/model"
)

// Credentials is one way to log in, with every file already read.
type Credentials struct {
	// Source says where they came from, for messages.
	Source string

	// name is the entry's in clouds.yaml, if they came from there.
	name              string
	entry             cloudEntry
	caCert, cert, key []byte
}

type auth struct {
	URL               string `yaml:"auth_url,omitempty"`
	Username          string `yaml:"username,omitempty"`
	UserID            string `yaml:"user_id,omitempty"`
	Password          string `yaml:"password,omitempty"`
	Token             string `yaml:"token,omitempty"`
	ApplicationID     string `yaml:"application_credential_id,omitempty"`
	ApplicationName   string `yaml:"application_credential_name,omitempty"`
	ApplicationSecret string `yaml:"application_credential_secret,omitempty"`
	ProjectID         string `yaml:"project_id,omitempty"`
	ProjectName       string `yaml:"project_name,omitempty"`
	TenantID          string `yaml:"tenant_id,omitempty"`
	TenantName        string `yaml:"tenant_name,omitempty"`
	TrustID           string `yaml:"trust_id,omitempty"`
	UserDomainID      string `yaml:"user_domain_id,omitempty"`
	UserDomainName    string `yaml:"user_domain_name,omitempty"`
	ProjectDomainID   string `yaml:"project_domain_id,omitempty"`
	ProjectDomainName string `yaml:"project_domain_name,omitempty"`
	DomainID          string `yaml:"domain_id,omitempty"`
	DomainName        string `yaml:"domain_name,omitempty"`
	DefaultDomain     string `yaml:"default_domain,omitempty"`
}

// authType goes by the secret that is there, unless the entry says.
func (e cloudEntry) authType() string {
	switch a := e.Auth; {
	case e.AuthType != "":
		return strings.ToLower(e.AuthType)
	case a.ApplicationID != "" || a.ApplicationName != "":
		return "applicationcredential"
	case a.Token != "" && a.Password == "":
		return "token"
	}
	return "password"
}

// authOptions passes on only the fields of the chosen method. gophercloud
// refuses redundant ones, and lets a leftover password win over auth_type.
func (c *Credentials) authOptions() (gophercloud.AuthOptions, error) {
	a := c.entry.Auth
	opts := gophercloud.AuthOptions{IdentityEndpoint: a.URL, AllowReauth: true, Scope: &gophercloud.AuthScope{}}
	if a.URL == "" {
		return opts, errors.New("auth_url is missing")
	}
	if u, err := url.Parse(a.URL); err != nil || u.Host == "" || (u.Scheme != "https" && u.Scheme != "http") {
		return opts, errors.New("auth_url is not an http or https URL")
	}
	switch c.entry.authType() {
	case "token", "v3token":
		opts.TokenID, opts.Scope, opts.AllowReauth = a.Token, a.scope(), false
		return opts, require("token", a.Token)
	case "applicationcredential", "v3applicationcredential":
		var err error
		opts.ApplicationCredentialSecret = a.ApplicationSecret
		if opts.ApplicationCredentialID = a.ApplicationID; a.ApplicationID == "" {
			opts.ApplicationCredentialName = a.ApplicationName
			err = cmp.Or(require("application_credential_id", a.ApplicationName), a.setUser(&opts))
		}
		return opts, cmp.Or(err, require("application_credential_secret", a.ApplicationSecret))
	case "password", "v3password":
		opts.Password, opts.Scope = a.Password, a.scope()
		return opts, cmp.Or(a.setUser(&opts), require("password", a.Password))
	}
	return opts, fmt.Errorf("auth_type %q is not supported: create an application credential and log in with that", c.entry.AuthType)
}

func require(field, value string) error {
	if value == "" {
		return fmt.Errorf("%s is missing", field)
	}
	return nil
}

func (a auth) setUser(opts *gophercloud.AuthOptions) error {
	if opts.UserID = a.UserID; a.UserID != "" {
		return nil
	}
	opts.Username = a.Username
	opts.DomainID, opts.DomainName = a.domain(a.UserDomainID, a.UserDomainName)
	return require("username", a.Username)
}

func (a auth) scope() *gophercloud.AuthScope {
	id, name := cmp.Or(a.ProjectID, a.TenantID), cmp.Or(a.ProjectName, a.TenantName)
	switch {
	case a.TrustID != "":
		return &gophercloud.AuthScope{TrustID: a.TrustID}
	case id != "" || name == "":
		return &gophercloud.AuthScope{ProjectID: id}
	}
	scope := &gophercloud.AuthScope{ProjectName: name}
	if a.ProjectDomainID+a.ProjectDomainName+a.DomainID+a.DomainName+a.DefaultDomain == "" {
		scope.DomainID, scope.DomainName = a.domain(a.UserDomainID, a.UserDomainName)
	} else {
		scope.DomainID, scope.DomainName = a.domain(a.ProjectDomainID, a.ProjectDomainName)
	}
	return scope
}

// domain returns either an ID or a name, the most specific that is set.
func (a auth) domain(id, name string) (string, string) {
	switch {
	case id != "":
		return id, ""
	case name != "":
		return "", name
	case a.DomainID == "" && a.DomainName != "":
		return "", a.DomainName
	}
	return cmp.Or(a.DomainID, a.DefaultDomain, "default"), ""
}

func (c *Credentials) insecure() bool {
	return c.entry.Insecure || (c.entry.Verify != nil && !*c.entry.Verify)
}

// tlsConfig trusts cacert in place of the system's roots, as Terraform does.
func (c *Credentials) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: c.insecure()}
	if c.caCert != nil {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(c.caCert) {
			return nil, fmt.Errorf("cacert %s holds no PEM certificate", c.entry.CACert)
		}
	}
	if c.cert != nil || c.key != nil {
		pair, err := tls.X509KeyPair(c.cert, c.key)
		if err != nil {
			return nil, fmt.Errorf("cert and key are not a usable pair: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (c *Credentials) availability() (gophercloud.Availability, error) {
	name := cmp.Or(c.entry.EndpointType, c.entry.Interface, "public")
	switch a := gophercloud.Availability(strings.TrimSuffix(name, "URL")); a {
	case gophercloud.AvailabilityPublic, gophercloud.AvailabilityInternal, gophercloud.AvailabilityAdmin:
		return a, nil
	}
	return "", fmt.Errorf("interface %q is none of public, internal and admin", name)
}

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

func credentialsOfVariables(getenv func(string) string) *Credentials {
	c := &Credentials{Source: "the OS_* variables"}
	for name, field := range c.entry.variables() {
		*field = getenv(name)
	}
	c.entry.Auth.Token = cmp.Or(c.entry.Auth.Token, getenv("OS_AUTH_TOKEN"))
	return c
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
	c := credentialsOfVariables(getenv)
	if err := cmp.Or(c.entry.applyOverrides(getenv), c.readTLSFiles(getenv("HOME"), ".")); err != nil {
		return nil, model.Refuse("%s: %w", c.Source, err)
	}
	return c, nil
}
