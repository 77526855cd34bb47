package openstack

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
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

// auth is the auth section of an entry in clouds.yaml.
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
