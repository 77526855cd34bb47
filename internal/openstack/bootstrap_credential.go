package openstack

import (
	"cmp"
	"context"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
)

// A token ends with the application credential that it came from, which its user
// can find and delete from anywhere. The credential's secret is used once and dropped.

// credentialLife only caps the token's, which Keystone sets.
const credentialLife = 24 * time.Hour

func (c *Cloud) credentialName(tokenName string) string { return c.bootstrapName() + "-" + tokenName }

func (c *Cloud) issueFromCredential(ctx context.Context) (issuedToken, error) {
	identity, err := openstack.NewIdentityV3(c.provider, gophercloud.EndpointOpts{})
	if err != nil {
		return issuedToken{}, err
	}
	name, expiry := newTokenName(), time.Now().UTC().Add(credentialLife)
	credential, err := applicationcredentials.Create(ctx, identity, c.user.ID,
		applicationcredentials.CreateOpts{Name: c.credentialName(name), Description: c.tag(), ExpiresAt: &expiry}).Extract()
	if err != nil {
		return issuedToken{}, err
	}
	c.secrets.Add(credential.Secret)
	return c.issueToken(ctx, name, gophercloud.AuthOptions{ApplicationCredentialID: credential.ID, ApplicationCredentialSecret: credential.Secret})
}

// deleteCredentials deletes all that this user made for the bootstrap machine, those
// of expired or unrecorded tokens too, and returns the names of the deleted.
func (c *Cloud) deleteCredentials(ctx context.Context) (deleted []string, err error) {
	identity, err := openstack.NewIdentityV3(c.provider, gophercloud.EndpointOpts{})
	if err != nil {
		return nil, err
	}
	const key = "application_credentials"
	path := "users/" + c.user.ID + "/" + key
	found, err := list[applicationcredentials.ApplicationCredential](ctx, identity, path, key, nil)
	if isDenied(err) || isNotFound(err) {
		return nil, nil
	}
	for _, credential := range found {
		if credential.ProjectID != c.project.ID || credential.Description != c.tag() || !belongsTo(c.bootstrapName(), credential.Name) {
			continue
		}
		failed := remove(ctx, identity, path, credential.ID)
		if err = cmp.Or(err, failed); failed == nil {
			deleted = append(deleted, credential.Name)
		}
	}
	return deleted, err
}
