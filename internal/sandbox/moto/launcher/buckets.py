"""A bucket has one owner, one region and one life, which moto does not tell apart."""

from typing import Any

from moto.s3.exceptions import S3ClientError
from moto.s3.models import S3Backend
from moto.s3.responses import S3_ALL_BUCKETS, S3Response
from patching import around


class Refused(S3ClientError):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = status


@around(S3Response, "_authenticate_and_authorize_s3_action")
def owner_and_region(original: Any, self: Any, bucket_name: str | None = None, **rest: Any) -> None:
    """A signed request must come to the bucket's region, and name its owner if it names any."""
    if bucket_name and self.data.get("Action") != "CreateBucket" and "Authorization" in self.headers:
        bucket = self.backend.get_bucket(bucket_name)
        if bucket.region_name != self.region:
            raise Refused(301, "PermanentRedirect", "The bucket is in another region.")
        if self.headers.get("x-amz-expected-bucket-owner", bucket.account_id) != bucket.account_id:
            raise Refused(403, "AccessDenied", "Access Denied")
    original(self, bucket_name=bucket_name, **rest)


@around(S3Response, "all_buckets")
def buckets_of_a_region(original: Any, self: Any) -> Any:
    if not (region := self.querystring.get("bucket-region")):
        return original(self)
    buckets = [bucket for bucket in self.backend.list_buckets() if bucket.region_name in region]
    return self.response_template(S3_ALL_BUCKETS).render(buckets=buckets)


@around(S3Backend, "delete_bucket")
def tags_go_with_their_bucket(original: Any, self: Any, bucket_name: str) -> Any:
    """A new bucket of the same name starts without tags."""
    bucket = original(self, bucket_name)
    if bucket:
        self.tagger.delete_all_tags_for_resource(bucket.arn)
    return bucket
