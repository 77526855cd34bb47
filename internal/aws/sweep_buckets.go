package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

const (
	bucketsPerPage   = 10000
	objectsPerDelete = 1000

	emptyBucketEvidence = "named for the cluster, in its account, untagged and empty"
)

// ownBuckets returns the names of the account's buckets in the region. Bucket
// names are global, so a name alone could be any account's.
func (c *Cloud) ownBuckets(ctx context.Context) ([]string, error) {
	pages := s3.NewListBucketsPaginator(c.S3, &s3.ListBucketsInput{BucketRegion: &c.id.Region, MaxBuckets: new(int32(bucketsPerPage))})
	return Collect(ctx, pages, func(p *s3.ListBucketsOutput) []string {
		return convert(p.Buckets, func(b types.Bucket) string { return text(b.Name) })
	})
}

// judgeBucket presumes a bucket ours if it has one of our names, no tag and no
// content: whoever made it stopped before the tagging call, which precedes the
// first upload.
func (c *Cloud) judgeBucket(ctx context.Context, o owner, name string) (claim, error) {
	out, err := c.S3.GetBucketTagging(ctx, &s3.GetBucketTaggingInput{Bucket: &name})
	if err != nil && ErrorCode(err) != "NoSuchTagSet" {
		return claim{}, err
	}
	if err == nil && len(out.TagSet) > 0 {
		return o.judge(tagMap(out.TagSet, func(t types.Tag) (k, v *string) { return t.Key, t.Value })), nil
	}
	if !o.isOwnBucket(name, c.id.Region) {
		return claim{}, nil
	}
	content, err := c.S3.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &name, MaxKeys: new(int32(1))})
	if err != nil || len(content.Versions)+len(content.DeleteMarkers) > 0 {
		return claim{}, err
	}
	return claim{}.presumed(emptyBucketEvidence), nil
}

func (o owner) isOwnBucket(name, region string) bool {
	return slices.Contains(o.bootstrapBuckets(), name) || o.isRegistryBucket(name, region)
}

// isRegistryBucket wants the whole name as the registry's operator makes it:
// ID-image-registry-REGION, cut or filled with random characters to a fixed length.
func (o owner) isRegistryBucket(name, region string) bool {
	const length = 62
	stem := strings.ToLower(o.infraID) + "-image-registry-" + region
	if len(name) != length {
		return name == stem
	}
	// A cut that ends in a hyphen gets a letter in its place.
	filling, ok := strings.CutPrefix(name, (stem + "-")[:min(len(stem)+1, length-1)])
	return ok && !strings.ContainsAny(filling, "-.")
}

func (s *search) listBuckets(ctx context.Context) error {
	names, err := s.ownBuckets(ctx)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		if s.scope == bootstrapSet {
			return !slices.Contains(s.bootstrapBuckets(), name)
		}
		named := s.isOwnBucket(name, s.id.Region) || strings.HasPrefix(name, s.infraID+"-image-registry-")
		return name == recordBucketName(s.infraID) || !named && !slices.Contains(s.indexedNames("s3", ""), name)
	})
	return parallel.Each(ctx, parallelReads, names, func(ctx context.Context, name string) error {
		c, err := s.judgeBucket(ctx, s.owner, name)
		if err != nil {
			return unlessGone(err)
		}
		f := found{Item: resource(kindBucket, name, name), claim: c}
		f.untag = func(ctx context.Context, keys []string) error {
			return s.changeBucketTags(ctx, name, func(t tags) { maps.DeleteFunc(t, func(key, _ string) bool { return slices.Contains(keys, key) }) })
		}
		f.setTag = func(ctx context.Context, key, value string) error {
			return s.changeBucketTags(ctx, name, func(t tags) { t[key] = value })
		}
		if c.standing == ours && (c.neighbour != "" || !s.isOwnBucket(name, s.id.Region)) {
			if f.Data, err = s.bucketData(ctx, name); err != nil {
				return unlessGone(err)
			}
		}
		f.Bootstrap, f.ByCluster = slices.Contains(s.bootstrapBuckets(), name), s.isRegistryBucket(name, s.id.Region)
		f.Remove = func(ctx context.Context) error { return s.deleteBucket(ctx, name) }
		s.add(f)
		return nil
	})
}

// bucketData measures one page of objects, as a bucket may hold millions. A
// backup bucket's policy often denies these reads, which must not stop a destroy.
func (s *search) bucketData(ctx context.Context, name string) (*sweep.Data, error) {
	data := &sweep.Data{
		Reason: "it is neither the bootstrap bucket nor the image registry's", Size: "unknown", Command: s.command("s3", "rb", "s3://"+name, "--force"),
	}
	if s.scope == quick {
		return data, nil
	}
	lock, err := s.S3.GetObjectLockConfiguration(ctx, &s3.GetObjectLockConfigurationInput{Bucket: &name})
	if err == nil && lock.ObjectLockConfiguration != nil && lock.ObjectLockConfiguration.ObjectLockEnabled == types.ObjectLockEnabledEnabled {
		keepAlways(data, "it has Object Lock")
	} else if err != nil && ErrorCode(err) != "ObjectLockConfigurationNotFoundError" && !isDenied(err) && !isUnsupported(err) {
		return nil, err
	}
	page, err := s.S3.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &name})
	if isDenied(err) {
		return data, nil
	} else if err != nil {
		return nil, err
	}
	var size int64
	versioned := len(page.DeleteMarkers) > 0
	for _, version := range page.Versions {
		size, versioned = size+sdk.ToInt64(version.Size), versioned || text(version.VersionId) != "null"
	}
	if data.Size = byteSize(size); sdk.ToBool(page.IsTruncated) {
		data.Size = "over " + data.Size
	}
	if versioned { // rb leaves old versions, and then fails
		data.Command = s.command("s3api", "list-object-versions", "--bucket", name, "--output", "text", "--query", "[Versions,DeleteMarkers][].[VersionId,Key]") +
			" | while read -r v k; do " + s.command("s3api", "delete-object", "--bucket", name) + ` --version-id="$v" --key="$k"; done; ` + data.Command
	}
	return data, nil
}

func (s *search) changeBucketTags(ctx context.Context, name string, change func(tags)) error {
	out, err := s.S3.GetBucketTagging(ctx, &s3.GetBucketTaggingInput{Bucket: &name})
	if err != nil {
		return err
	}
	t := tagMap(out.TagSet, func(t types.Tag) (k, v *string) { return t.Key, t.Value })
	if change(t); len(t) == 0 {
		return only(s.S3.DeleteBucketTagging(ctx, &s3.DeleteBucketTaggingInput{Bucket: &name}))
	}
	list := tagList(t, func(k, v *string) types.Tag { return types.Tag{Key: k, Value: v} })
	return only(s.S3.PutBucketTagging(ctx, &s3.PutBucketTaggingInput{Bucket: &name, Tagging: &types.Tagging{TagSet: list}}))
}

// deleteBucket lists from the start each time, as a marker may name a version
// that it has just deleted. An unversioned object is listed as a version too.
func (s *search) deleteBucket(ctx context.Context, name string) error {
	for {
		page, err := s.S3.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &name})
		if err != nil {
			return err
		}
		for batch := range slices.Chunk(versionsOf(page), objectsPerDelete) {
			if err := deleteObjects(ctx, s.S3, name, batch); err != nil {
				return err
			}
		}
		if page.IsTruncated == nil || !*page.IsTruncated {
			return only(s.S3.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: &name}))
		}
	}
}

func versionsOf(page *s3.ListObjectVersionsOutput) []types.ObjectIdentifier {
	return append(
		convert(page.Versions, func(v types.ObjectVersion) types.ObjectIdentifier {
			return types.ObjectIdentifier{Key: v.Key, VersionId: v.VersionId}
		}),
		convert(page.DeleteMarkers, func(m types.DeleteMarkerEntry) types.ObjectIdentifier {
			return types.ObjectIdentifier{Key: m.Key, VersionId: m.VersionId}
		})...)
}

func deleteObjects(ctx context.Context, client *s3.Client, bucket string, objects []types.ObjectIdentifier) error {
	out, err := client.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: &bucket, Delete: &types.Delete{Objects: objects, Quiet: new(true)}})
	if err != nil {
		return err
	}
	for _, failed := range out.Errors {
		err := &smithy.GenericAPIError{Code: text(failed.Code), Message: text(failed.Message)}
		if err.Code == "InternalError" {
			return inUse("delete %q: %v", text(failed.Key), err)
		} else if !IsNotFound(err) {
			return fmt.Errorf("delete %q: %w", text(failed.Key), err)
		}
	}
	return nil
}
