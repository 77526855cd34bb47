package aws

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
	"provisioner/internal/progress"
	"provisioner/internal/shim"
)

const (
	ignitionKey    = "bootstrap.ign"
	digestMetadata = "sha256"
	urlLifetime    = time.Hour
	// timeToFetch covers making the network and booting the machine.
	timeToFetch = 20 * time.Minute
)

// StageBootstrap stores bootstrap.ign in a private bucket, and returns user
// data that fetches it by a URL that is valid for an hour.
func (c *Cloud) StageBootstrap(ctx context.Context, d *cluster.Description, ignition []byte) ([]byte, error) {
	bucket := d.AWS.BootstrapBucket
	if err := c.ensureBucket(ctx, d); err != nil {
		return nil, failure("make the bucket "+bucket, err)
	}
	if err := c.upload(ctx, bucket, ignition); err != nil {
		return nil, failure("store bootstrap.ign in the bucket "+bucket, err)
	}
	// A signature is void once the session that made it ends.
	signer, err := c.credentialsLasting(ctx, timeToFetch)
	if err != nil {
		return nil, fmt.Errorf("renew the AWS credentials: %w", err)
	}
	if left := time.Until(signer.Expires); signer.CanExpire && left < timeToFetch {
		c.log.Warn(fmt.Sprintf("the AWS session ends in %s, and the bootstrap machine cannot fetch its configuration after that", max(left, 0).Round(time.Second)))
	}
	spec, err := c.shimSpec(ctx, d, ignition)
	if err != nil {
		return nil, err
	}
	return shim.Build(spec)
}

// RevokeBootstrapAccess does nothing: the presigned URL opens one object, which
// goes with the machine.
func (*Cloud) RevokeBootstrapAccess(context.Context) error { return nil }

// shimSpec makes no call: signing a URL is local.
func (c *Cloud) shimSpec(ctx context.Context, d *cluster.Description, ignition []byte) (shim.Spec, error) {
	signed, err := s3.NewPresignClient(c.S3).PresignGetObject(ctx,
		&s3.GetObjectInput{Bucket: &d.AWS.BootstrapBucket, Key: new(ignitionKey)}, s3.WithPresignExpires(urlLifetime))
	if err != nil {
		return shim.Spec{}, failure("sign the address of bootstrap.ign", err)
	}
	if address, err := url.Parse(signed.URL); err == nil {
		c.secrets.Add(address.Query().Get("X-Amz-Signature"))
	}
	spec := shim.For(d, ignition)
	spec.Source, spec.Log = signed.URL, c.log
	return spec, nil
}

// bootstrapBucketOwner judges the bootstrap bucket, if this account has it.
func (c *Cloud) bootstrapBucketOwner(ctx context.Context, name string) (_ ownership, exists bool, err error) {
	names, err := c.ownBuckets(ctx)
	if err != nil || !slices.Contains(names, name) {
		return ownership{}, false, err
	}
	judged, err := c.judgeBucket(ctx, c.owner(), name)
	return judged, err == nil, unlessGone(err)
}

func (c *Cloud) ensureBucket(ctx context.Context, d *cluster.Description) error {
	name := d.AWS.BootstrapBucket
	judged, exists, err := c.bootstrapBucketOwner(ctx, name)
	if err != nil {
		return err
	}
	if !exists {
		if judged, err = c.createBucket(ctx, name); err != nil {
			return err
		}
	}
	if judged.whose != ours {
		return model.Refuse("a bucket of that name exists and is not this cluster's; " +
			"generate the assets again, which draws a new infrastructure ID")
	}
	if judged.evidence != emptyBucketEvidence {
		return nil
	}
	if err = (bucket{c.S3, name}).setUp(ctx, OwnedTags(d, name)); err == nil {
		progress.Resource(c.log, kindBucket, name, progress.Created)
	}
	return err
}

func (c *Cloud) createBucket(ctx context.Context, name string) (judged ownership, err error) {
	progress.Resource(c.log, kindBucket, name, progress.Creating)
	if err = (bucket{c.S3, name}).create(ctx, c.id.Region); ErrorCode(err) == "BucketAlreadyExists" {
		return ownership{}, nil
	} else if err != nil {
		return ownership{}, err
	}
	// Success does not prove it new: the listing may have lagged.
	err = onceVisible(ctx, func(ctx context.Context) (err error) {
		judged, err = c.judgeBucket(ctx, c.owner(), name)
		return err
	})
	return judged, err
}

func (c *Cloud) upload(ctx context.Context, bucket string, content []byte) error {
	sum := sha256.Sum256(content)
	digest := hex.EncodeToString(sum[:])
	stored, err := c.S3.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &bucket, Key: new(ignitionKey)})
	if err == nil && stored.Metadata[digestMetadata] == digest {
		return nil
	}
	return onceVisible(ctx, func(ctx context.Context) error {
		return only(c.S3.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &bucket, Key: new(ignitionKey), Body: bytes.NewReader(content),
			ServerSideEncryption: types.ServerSideEncryptionAes256, Metadata: map[string]string{digestMetadata: digest},
		}))
	})
}
