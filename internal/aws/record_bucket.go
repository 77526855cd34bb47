package aws

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"provisioner/internal/cluster"
	"provisioner/internal/model"
)

var errBucketTaken = errors.New("a bucket of that name exists and is not this cluster's")

// recordBucket is the bucket that holds a cluster's record.
type recordBucket struct {
	// Client is refused by a bucket of another account, whatever its policy.
	*s3.Client
	cloud         *Cloud
	infraID, name string
}

func recordBucketName(infraID string) string { return strings.ToLower(model.RecordName(infraID)) }

func (c *Cloud) recordBucket(ctx context.Context, infraID string) (recordBucket, error) {
	account, err := c.Account(ctx)
	client := s3.New(c.S3.Options(), func(o *s3.Options) {
		o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue("X-Amz-Expected-Bucket-Owner", account))
		// These say only that two calls overlapped, and not which of them won.
		o.Retryer = retry.AddWithErrorCodes(o.Retryer, "ConditionalRequestConflict", "OperationAborted")
	})
	return recordBucket{client, c, infraID, recordBucketName(infraID)}, err
}

// outOfReach tells whether a bucket is denied to us, is in another region, or
// cannot exist.
func outOfReach(err error) bool {
	return isDenied(err) || slices.Contains([]string{
		"AllAccessDisabled", "BucketAlreadyExists", "InvalidBucketName",
		"PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException",
	}, ErrorCode(err))
}

// absent tells whether an error means that this account has no record in this
// region. A denial may come from another account's bucket or from our own.
func (b recordBucket) absent(ctx context.Context, err error) bool {
	if !outOfReach(err) {
		return IsNotFound(err)
	}
	if !isDenied(err) {
		return true
	}
	names, err := b.cloud.ownBuckets(ctx)
	return err == nil && !slices.Contains(names, b.name)
}

// inspect returns errBucketTaken unless the bucket is the cluster's. One without
// tags is, if it holds nothing but a record: its maker has not tagged it yet.
func (b recordBucket) inspect(ctx context.Context) (tagged bool, err error) {
	out, err := b.GetBucketTagging(ctx, &s3.GetBucketTaggingInput{Bucket: &b.name})
	if err != nil && ErrorCode(err) != "NoSuchTagSet" {
		return false, err
	}
	if err == nil && len(out.TagSet) > 0 {
		if !(owner{infraID: b.infraID}).owns(tagMap(out.TagSet, func(t types.Tag) (k, v *string) { return t.Key, t.Value })) {
			return false, errBucketTaken
		}
		return true, nil
	}
	content, err := b.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &b.name})
	if err == nil && holdsMore(content) {
		err = errBucketTaken
	}
	return false, err
}

func holdsMore(content *s3.ListObjectVersionsOutput) bool {
	return slices.ContainsFunc(versionsOf(content), func(o types.ObjectIdentifier) bool { return text(o.Key) != recordKey })
}

// ensure looks before it creates, since in us-east-1 creating a bucket that the
// account has succeeds, and resets its access list.
func (b recordBucket) ensure(ctx context.Context) error {
	tagged, err := b.inspect(ctx)
	if IsNotFound(err) {
		if err = b.cloud.makeBucket(ctx, b.name); err == nil {
			tagged, err = b.inspect(ctx)
		}
	}
	if err != nil || tagged {
		return err
	}
	return sealBucket(ctx, b.Client, b.name, tags{ClusterTag(b.infraID): Owned, nameTag: b.name})
}

// remove deletes the bucket, unless another run has put a new record in it.
func (b recordBucket) remove(ctx context.Context) error {
	if _, err := b.inspect(ctx); err != nil {
		return err
	}
	for try := 1; ; {
		content, err := b.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &b.name})
		switch {
		case err != nil:
			return err
		case holdsMore(content):
			return errors.New("it holds objects that provisioner did not put there; move or delete them")
		case slices.ContainsFunc(content.Versions, func(v types.ObjectVersion) bool { return v.IsLatest != nil && *v.IsLatest }):
			return nil
		}
		// Some organisations turn on versioning for every bucket.
		if old := versionsOf(content); len(old) > 0 {
			if err := deleteObjects(ctx, b.Client, b.name, old); err != nil {
				return err
			}
			continue
		}
		err = only(b.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: &b.name}))
		if try++; ErrorCode(err) != "BucketNotEmpty" || try > maxAttempts {
			return err
		}
	}
}

// taggedRecordBucket returns a cluster's record bucket, or nil if it has none.
func (c *Cloud) taggedRecordBucket(ctx context.Context, infraID string) (*recordBucket, error) {
	b, err := c.recordBucket(ctx, infraID)
	if err != nil {
		return nil, err
	}
	tagged, err := b.inspect(ctx)
	if tagged {
		return &b, nil
	}
	if errors.Is(err, errBucketTaken) || b.absent(ctx, err) {
		err = nil
	}
	return nil, err
}

// tagRecord adds the user's tags, which are not known when the record is made.
func (c *Cloud) tagRecord(ctx context.Context, d *cluster.Description) error {
	if len(d.AWS.UserTags) == 0 {
		return nil
	}
	b, err := c.taggedRecordBucket(ctx, d.InfraID)
	if b == nil {
		return err
	}
	return sealBucket(ctx, b.Client, b.name, OwnedTags(d, b.name))
}
