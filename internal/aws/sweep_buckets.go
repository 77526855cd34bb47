package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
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
	if !o.isBucketName(name) {
		return claim{}, nil
	}
	content, err := c.S3.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: &name, MaxKeys: new(int32(1))})
	if err != nil || len(content.Versions)+len(content.DeleteMarkers) > 0 {
		return claim{}, err
	}
	return claim{}.presumed(emptyBucketEvidence), nil
}

func (o owner) isBucketName(name string) bool {
	return slices.Contains(o.bootstrapBuckets(), name) || strings.HasPrefix(name, o.infraID+"-image-registry-")
}

func (s *survey) listBuckets(ctx context.Context) error {
	names, err := s.ownBuckets(ctx)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		if s.scope == bootstrapSet {
			return !slices.Contains(s.bootstrapBuckets(), name)
		}
		return name == recordBucketName(s.infraID) || !s.isBucketName(name) && !slices.Contains(s.indexedNames("s3", ""), name)
	})
	return each(ctx, names, func(ctx context.Context, name string) error {
		c, err := s.judgeBucket(ctx, s.owner, name)
		if err != nil {
			return unlessGone(err)
		}
		f := found{Item: resource(kindBucket, name, name), claim: c}
		f.untag = func(ctx context.Context, keys []string) error { return s.untagBucket(ctx, name, keys) }
		f.Bootstrap = slices.Contains(s.bootstrapBuckets(), name)
		f.Remove = func(ctx context.Context) error { return s.deleteBucket(ctx, name) }
		s.add(f)
		return nil
	})
}

func (s *survey) untagBucket(ctx context.Context, name string, keys []string) error {
	out, err := s.S3.GetBucketTagging(ctx, &s3.GetBucketTaggingInput{Bucket: &name})
	if err != nil {
		return err
	}
	rest := slices.DeleteFunc(out.TagSet, func(t types.Tag) bool { return slices.Contains(keys, text(t.Key)) })
	if len(rest) == 0 {
		return only(s.S3.DeleteBucketTagging(ctx, &s3.DeleteBucketTaggingInput{Bucket: &name}))
	}
	return only(s.S3.PutBucketTagging(ctx, &s3.PutBucketTaggingInput{Bucket: &name, Tagging: &types.Tagging{TagSet: rest}}))
}

// deleteBucket lists from the start each time, as a marker may name a version
// that it has just deleted. An unversioned object is listed as a version too.
func (s *survey) deleteBucket(ctx context.Context, name string) error {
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
