package aws

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"

	"provisioner/internal/model"
)

const (
	recordKey     = "provisioner-record.json"
	maxRecordSize = 1 << 16
)

// recordFile is the object that holds a record. Its ETag is the revision.
type recordFile struct {
	Version int `json:"version"`
	model.Record
}

// ReadRecord returns the cluster's record in this account and region, or nil.
func (c *Cloud) ReadRecord(ctx context.Context) (*model.StoredRecord, error) {
	b, err := c.recordBucket(ctx, c.id.InfraID)
	if err != nil {
		return nil, err
	}
	stored, err := b.read(ctx)
	if isDenied(err) {
		stored, err = b.listRecord(ctx)
	}
	if b.absent(ctx, err) {
		return nil, nil
	}
	return stored, failure("read the record in the bucket "+b.name, err)
}

// WriteRecord replaces the given revision, or with none makes the record.
func (c *Cloud) WriteRecord(ctx context.Context, record model.Record, revision string) (string, error) {
	b, err := c.recordBucket(ctx, c.id.InfraID)
	if err != nil {
		return "", err
	}
	content, err := json.Marshal(recordFile{model.RecordVersion, record})
	if err != nil {
		return "", err
	}
	var written string
	put := func(ifMatch, ifNoneMatch *string) error {
		out, err := b.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &b.name, Key: new(recordKey), Body: bytes.NewReader(content), IfMatch: ifMatch, IfNoneMatch: ifNoneMatch,
			ContentType: new("application/json"), ServerSideEncryption: types.ServerSideEncryptionAes256,
		})
		if err == nil {
			written = text(out.ETag)
		}
		return err
	}
	if revision != "" {
		err = put(&revision, nil)
	} else {
		// A run that deletes the record may take the bucket away after any call.
		err = onceVisible(ctx, func() error {
			if err := b.ensure(ctx); err != nil {
				return err
			}
			return put(nil, new("*"))
		})
	}
	if revision != "" && IsNotFound(err) {
		err = model.ErrConflict
	}
	return written, recordFailure("write the record in the bucket "+b.name, err)
}

// DeleteRecord removes the given revision and its bucket. With none, it removes
// a bucket that holds no record.
func (c *Cloud) DeleteRecord(ctx context.Context, revision string) error {
	b, err := c.recordBucket(ctx, c.id.InfraID)
	if err != nil {
		return err
	}
	if revision != "" {
		err = unlessGone(b.deleteRecord(ctx, revision))
	}
	if err == nil {
		err = b.remove(ctx)
	}
	if errors.Is(err, errBucketTaken) || b.absent(ctx, err) {
		return nil
	}
	return recordFailure("delete the bucket "+b.name, err)
}

// recordFailure turns S3's refusals into those of a model.RecordStore.
func recordFailure(doing string, err error) error {
	switch {
	case ErrorCode(err) == "PreconditionFailed":
		err = model.ErrConflict
	case outOfReach(err), isUnsupported(err), errors.Is(err, errBucketTaken), ErrorCode(err) == "TooManyBuckets":
		err = fmt.Errorf("%w: %w", model.ErrNotAllowed, concise(err))
	}
	return failure(doing, err)
}

func (b recordBucket) read(ctx context.Context) (*model.StoredRecord, error) {
	out, err := b.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: new(recordKey)})
	if err != nil {
		return nil, err
	}
	defer out.Body.Close()
	content, err := io.ReadAll(io.LimitReader(out.Body, maxRecordSize))
	if err != nil {
		return nil, err
	}
	var file recordFile
	err = json.Unmarshal(content, &file)
	if file.Version > model.RecordVersion {
		return nil, model.Refuse("it has format version %d, so a newer provisioner wrote it; use that one", file.Version)
	}
	stored := &model.StoredRecord{Revision: text(out.ETag), Age: age(out.LastModified, out.ResultMetadata), Unreadable: err != nil || file.Version < 1}
	if !stored.Unreadable {
		stored.Record = file.Record
	}
	return stored, nil
}

// listRecord tells what can be known of the record without s3:GetObject.
func (b recordBucket) listRecord(ctx context.Context) (*model.StoredRecord, error) {
	out, err := b.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: new(recordKey)})
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(out.Contents, func(o types.Object) bool { return text(o.Key) == recordKey })
	if i < 0 {
		return nil, nil
	}
	return &model.StoredRecord{Revision: text(out.Contents[i].ETag), Age: age(out.Contents[i].LastModified, out.ResultMetadata), Unreadable: true}, nil
}

// age goes by the reply's date, since our own clock may be wrong.
func age(modified *time.Time, reply middleware.Metadata) time.Duration {
	now, dated := awsmiddleware.GetServerTime(reply)
	if !dated || modified == nil {
		return 0
	}
	return max(0, now.Sub(*modified))
}

func (b recordBucket) deleteRecord(ctx context.Context, revision string) error {
	input := &s3.DeleteObjectInput{Bucket: &b.name, Key: new(recordKey), IfMatch: &revision}
	err := only(b.DeleteObject(ctx, input))
	if !isDenied(err) && !isUnsupported(err) {
		return err
	}
	// The condition needs s3:GetObject. Without it, we compare just before.
	stored, err := b.listRecord(ctx)
	if stored == nil {
		return err
	}
	if stored.Revision != revision {
		return model.ErrConflict
	}
	input.IfMatch = nil
	return only(b.DeleteObject(ctx, input))
}
