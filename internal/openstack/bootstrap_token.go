package openstack

import (
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"provisioner/internal/shim"
)

// Keystone revokes a token only when it is shown the token, and Nova shows user
// data only to administrators. So each token is recorded on the Ignition image,
// encrypted with the login's secret: whoever can read it could log in anyway.
// A record is a property with this prefix, and the value "EXPIRY CIPHERTEXT".
const tokenRecordPrefix = "provisioner_token_"

const (
	tokenHeader = "X-Auth-Token"
	// The secret may be a password, so guessing it has to be slow.
	keyIterations = 600_000
	keyBytes      = 32
	// A bootstrap machine needs about this long to boot and fetch its config.
	shortTokenLife = 10 * time.Minute
)

type tokenRecord struct {
	property  string
	expiry    time.Time
	encrypted []byte
}

func (r tokenRecord) expired() bool { return time.Now().After(r.expiry) }

func tokenRecords(image images.Image) []tokenRecord {
	var records []tokenRecord
	for name, value := range image.Properties {
		if strings.HasPrefix(name, tokenRecordPrefix) {
			when, text, _ := strings.Cut(fmt.Sprint(value), " ")
			record := tokenRecord{property: name}
			record.expiry, _ = time.Parse(time.RFC3339, when)           // unreadable is expired
			record.encrypted, _ = base64.StdEncoding.DecodeString(text) // and then cannot be decrypted
			records = append(records, record)
		}
	}
	return records
}

func recordRemovals(records []tokenRecord) (changes images.UpdateOpts) {
	for _, r := range records {
		changes = append(changes, images.UpdateImageProperty{Op: images.RemoveOp, Name: r.property})
	}
	return changes
}

func (s *Session) recordCipher(imageID string) (cipher.AEAD, error) {
	secret := cmp.Or(s.authOptions.Password, s.authOptions.ApplicationCredentialSecret, s.authOptions.TokenID)
	key, err := pbkdf2.Key(sha256.New, secret, []byte(imageID), keyIterations, keyBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// bootstrapToken returns a token that nothing else uses, once it is on record.
func (c *Cloud) bootstrapToken(ctx context.Context, imageID string) (string, error) {
	token, expiry, err := c.issueToken(ctx)
	if c.authOptions.TokenID != "" && Permanent(err) {
		token, expiry, err = c.provider.Token(), c.provider.TokenExpiry(), nil
		c.warnUnrevoked(expiry, errors.New("it is your own, as Keystone issues no other for it; log in with a password or an application credential"))
	} else if err == nil {
		if err = c.recordToken(ctx, imageID, token, expiry); Permanent(err) {
			c.warnUnrevoked(expiry, fmt.Errorf("the image %s takes no record of it: %w", c.ignitionImageName(), err))
			err = nil
		}
	}
	if err != nil {
		return "", fmt.Errorf("get a token for the bootstrap machine: %w", err)
	}
	if life := time.Until(expiry); life < shortTokenLife {
		c.log.Warn("the bootstrap machine's token expires in " + life.Round(time.Second).String() + ", and it must have fetched its config by then")
	}
	return token, nil
}

func (s *Session) issueToken(ctx context.Context) (string, time.Time, error) {
	identity, err := openstack.NewIdentityV3(s.provider, gophercloud.EndpointOpts{})
	if err != nil {
		return "", time.Time{}, err
	}
	opts := s.authOptions
	if opts.TokenID != "" && opts.Scope.TrustID == "" {
		opts.Scope = &gophercloud.AuthScope{ProjectID: s.project.ID}
	}
	token, err := tokens.Create(ctx, identity, &opts).ExtractToken()
	if err != nil {
		return "", time.Time{}, err
	}
	s.secrets.Add(token.ID)
	return token.ID, token.ExpiresAt, nil
}

func (c *Cloud) recordToken(ctx context.Context, imageID, token string, expiry time.Time) error {
	image, err := images.Get(ctx, c.image, imageID).Extract()
	if err != nil {
		return err
	}
	box, err := c.recordCipher(imageID)
	if err != nil {
		return err
	}
	record := images.UpdateImageProperty{
		Op: images.AddOp, Name: tokenRecordPrefix + strings.ToLower(rand.Text()),
		Value: expiry.UTC().Format(time.RFC3339) + " " + base64.StdEncoding.EncodeToString(box.Seal(nil, nil, []byte(token), nil)),
	}
	// Glance limits the number of properties.
	return images.Update(ctx, c.image, imageID, append(recordRemovals(filter(tokenRecords(*image), tokenRecord.expired)), record)).Err
}

// RevokeBootstrapAccess revokes every token that was issued for the bootstrap machine.
func (c *Cloud) RevokeBootstrapAccess(ctx context.Context) error {
	found, err := c.ownedImages(ctx)
	c.revokeTokens(ctx, found...)
	return err
}

// revokeTokens only warns of a failure: a token expires, and must not keep a
// cluster from going.
func (c *Cloud) revokeTokens(ctx context.Context, found ...images.Image) {
	for _, image := range filter(found, func(i images.Image) bool { return i.Name == c.ignitionImageName() }) {
		records := filter(tokenRecords(image), func(r tokenRecord) bool { return !r.expired() })
		if len(records) == 0 {
			continue
		}
		if err := c.revokeRecorded(ctx, image.ID, records); err != nil {
			if ctx.Err() == nil {
				c.warnUnrevoked(slices.MaxFunc(records, func(a, b tokenRecord) int { return a.expiry.Compare(b.expiry) }).expiry, err)
			}
			continue
		}
		c.log.Info("the bootstrap machine's token is revoked")
		if err := images.Update(ctx, c.image, image.ID, recordRemovals(records)).Err; err != nil {
			c.log.Debug("cannot remove the records of revoked tokens", "error", err)
		}
	}
}

func (c *Cloud) revokeRecorded(ctx context.Context, imageID string, records []tokenRecord) error {
	box, err := c.recordCipher(imageID)
	if err != nil {
		return err
	}
	unreadable := false
	for _, record := range records {
		if token, openErr := box.Open(nil, nil, record.encrypted, nil); openErr != nil {
			unreadable = true
		} else {
			err = cmp.Or(err, c.revoke(ctx, string(token)))
		}
	}
	if unreadable {
		err = cmp.Or(err, c.revokeFromUserData(ctx))
	}
	return err
}

// revokeFromUserData is for a login other than the one that issued the token.
func (c *Cloud) revokeFromUserData(ctx context.Context) error {
	bootstrap, err := c.findServer(ctx, c.bootstrapName())
	if err != nil {
		return err
	}
	if bootstrap != nil {
		if token := shim.Header(bootstrap.UserData, tokenHeader); token != "" && token != c.authOptions.TokenID {
			return c.revoke(ctx, token)
		}
	}
	return errors.New("it was issued under another login, and Nova does not show it to this one")
}

func (s *Session) revoke(ctx context.Context, token string) error {
	s.secrets.Add(token)
	identity, err := openstack.NewIdentityV3(s.provider, gophercloud.EndpointOpts{})
	if err != nil {
		return err
	}
	opts := anySuccess(nil, nil)
	opts.MoreHeaders = map[string]string{"X-Subject-Token": token}
	_, err = identity.Request(ctx, http.MethodDelete, identity.ServiceURL("auth", "tokens"), opts) //nolint:bodyclose // gophercloud closes it
	return ignoreNotFound(err)
}

func (s *Session) warnUnrevoked(expiry time.Time, why error) {
	s.log.Warn(fmt.Sprintf("the bootstrap machine's token cannot be revoked, and holds until %s: %v", expiry.UTC().Format("2006-01-02 15:04 UTC"), why))
}
