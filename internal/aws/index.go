package aws

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	tagging "github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi"
	"github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi/types"
	"github.com/aws/smithy-go"
	"github.com/samber/lo"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

const (
	indexPageSize = 100
	// A private network may reach no region but its own.
	globalIndexTimeout = 10 * time.Second
)

// indexed is an entry of the tagging API. That index lags and remembers the
// dead, so an entry is only a reason to ask the service that owns it.
type indexed struct {
	arn  arn.ARN
	tags tags
}

func readIndex(ctx context.Context, client *tagging.Client, input tagging.GetResourcesInput) ([]indexed, error) {
	input.ResourcesPerPage = new(int32(indexPageSize))
	all, err := Collect[types.ResourceTagMapping](ctx, tagging.NewGetResourcesPaginator(client, &input))
	return lo.FilterMap(all, func(mapping types.ResourceTagMapping, _ int) (indexed, bool) {
		name, err := arn.Parse(text(mapping.ResourceARN))
		return indexed{name, TagMap(mapping.Tags)}, err == nil
	}), err
}

// searchIndex adds the wanted entries that have one of the keys, or our UUID.
func (s *search) searchIndex(ctx context.Context, client *tagging.Client, keys []string, wanted func(arn.ARN) bool) error {
	// The filters of one call must all match, so each key needs its own.
	queries := convert(keys, func(key string) types.TagFilter { return types.TagFilter{Key: &key} })
	if s.uuid != "" {
		queries = append(queries, types.TagFilter{Key: new(uuidTag), Values: []string{s.uuid}})
	}
	entries, err := readEach(ctx, queries, func(ctx context.Context, query types.TagFilter) ([]indexed, error) {
		return readIndex(ctx, client, tagging.GetResourcesInput{TagFilters: []types.TagFilter{query}})
	})
	entries = slices.DeleteFunc(entries, func(r indexed) bool { return !wanted(r.arn) })
	s.locked(func() { s.indexed = append(s.indexed, entries...) })
	return err
}

func (s *search) readTagIndex(ctx context.Context) error {
	return parallel.Run(ctx, s.readGlobalIndex, func(ctx context.Context) error {
		return s.searchIndex(ctx, s.tagging, s.keys(), func(a arn.ARN) bool { return a.Service != "ec2" })
	})
}

func (s *search) readGlobalIndex(ctx context.Context) error {
	if s.globalTagging == s.tagging || !s.scope.scans() {
		return nil
	}
	if s.noGlobalIndex.Load() == nil {
		limited, cancel := context.WithTimeout(ctx, globalIndexTimeout)
		defer cancel()
		isGlobal := func(a arn.ARN) bool { return a.Service == "route53" || a.Service == "iam" }
		err := s.searchIndex(limited, s.globalTagging, s.keys()[:1], isGlobal)
		if err == nil || ctx.Err() != nil {
			return err
		}
		s.noGlobalIndex.Store(new(concise(err).Error()))
	}
	// Names find all that provisioner makes.
	s.cannotSee("global-resource", "zones and IAM resources were found by name only, as the tag index in "+
		partitionOf(s.id.Region).dnsRegion+" cannot be read: "+*s.noGlobalIndex.Load())
	return nil
}

// indexedNames returns the last part of each ARN of one type.
func (s *search) indexedNames(service, kind string) []string {
	return sortedSet(lo.FilterMap(s.indexed, func(r indexed, _ int) (string, bool) {
		name := r.arn.Resource
		return name[strings.LastIndex(name, "/")+1:], r.arn.Service == service && strings.HasPrefix(name, kind)
	}))
}

func (s *search) untagByARN(name string, keys []string) step {
	return func(ctx context.Context) error {
		out, err := s.tagging.UntagResources(ctx, &tagging.UntagResourcesInput{ResourceARNList: []string{name}, TagKeys: keys})
		if failed, ok := lo.FromPtr(out).FailedResourcesMap[name]; ok {
			return &smithy.GenericAPIError{Code: string(failed.ErrorCode), Message: text(failed.ErrorMessage)}
		}
		return err
	}
}

// listIndexed covers what only the index can find.
func (s *search) listIndexed(ctx context.Context) error {
	listedElsewhere := []string{
		"elasticloadbalancing:", "route53:hostedzone/", "iam:role/", "iam:user/", "iam:instance-profile/",
		"elasticfilesystem:file-system/", "elasticfilesystem:access-point/",
	}
	for _, r := range s.indexed {
		isBucket := r.arn.Service == "s3" && !strings.Contains(r.arn.Resource, "/")
		if isBucket || slices.ContainsFunc(listedElsewhere, func(p string) bool { return strings.HasPrefix(r.arn.Service+":"+r.arn.Resource, p) }) {
			continue
		}
		f := s.tagged(r.arn.Service, r.arn.String(), r.tags[nameTag], r.tags)
		f.untag = s.untagByARN(f.ID, f.sharedKeys)
		if f.Data = s.indexedData(r.arn); f.Data == nil {
			f.Obstacle = "provisioner cannot delete this kind of resource; delete it by hand, or remove the tag (the tag index can take some minutes to notice)"
		}
		s.add(f)
	}
	return s.readEFS(ctx)
}

// dataServices hold data, or the keys to it, and provisioner deletes nothing in them.
var dataServices = strings.Fields(`aoss backup cassandra codeartifact codecommit docdb-elastic dsql dynamodb ecr elasticache es fsx
	glacier kafka kinesis kms logs memorydb neptune-graph qldb rds redshift redshift-serverless s3express s3tables secretsmanager
	ssm storagegateway timestream`)

// dataRemovers has, for the common kinds, the command that takes a resource's name.
var dataRemovers = map[string]string{
	"backup:backup-vault":  "backup delete-backup-vault --backup-vault-name",
	"dynamodb:table":       "dynamodb delete-table --table-name",
	"ecr:repository":       "ecr delete-repository --force --repository-name",
	"fsx:backup":           "fsx delete-backup --backup-id",
	"fsx:file-system":      "fsx delete-file-system --file-system-id",
	"kms:key":              "kms schedule-key-deletion --key-id",
	"logs:log-group":       "logs delete-log-group --log-group-name",
	"rds:cluster":          "rds delete-db-cluster --skip-final-snapshot --db-cluster-identifier",
	"rds:cluster-snapshot": "rds delete-db-cluster-snapshot --db-cluster-snapshot-identifier",
	"rds:db":               "rds delete-db-instance --skip-final-snapshot --db-instance-identifier",
	"rds:snapshot":         "rds delete-db-snapshot --db-snapshot-identifier",
}

// indexedData is nil for a kind that holds no data.
func (s *search) indexedData(name arn.ARN) *sweep.Data {
	if !slices.Contains(dataServices, name.Service) {
		return nil
	}
	data := &sweep.Data{Always: true, Reason: "it may hold data, and provisioner does not delete this kind of resource"}
	at := strings.IndexAny(name.Resource+"/", ":/")
	kind, id := name.Service+":"+name.Resource[:at], name.Resource[min(at+1, len(name.Resource)):]
	if kind == "backup:recovery-point" || strings.HasPrefix(id, "awsbackup:") {
		data.Reason, data.Command = backupReason, s.backupCommand(name.String())
	} else if remover, known := dataRemovers[kind]; known {
		data.Command = s.command(append(strings.Fields(remover), id)...)
	}
	return data
}
