package aws

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	tagging "github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi"
	"github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi/types"
	"github.com/aws/smithy-go"
)

const (
	indexPageSize = 100
	// A private network may reach no region but its own.
	globalIndexPatience = 10 * time.Second
)

// indexed is an entry of the tagging API. That index lags and remembers the
// dead, so an entry is only a reason to ask the service that owns it.
type indexed struct {
	arn  arn.ARN
	tags tags
}

func readIndex(ctx context.Context, client *tagging.Client, input tagging.GetResourcesInput) ([]indexed, error) {
	input.ResourcesPerPage = new(int32(indexPageSize))
	return Collect(ctx, tagging.NewGetResourcesPaginator(client, &input), func(p *tagging.GetResourcesOutput) (entries []indexed) {
		for _, mapping := range p.ResourceTagMappingList {
			if name, err := arn.Parse(text(mapping.ResourceARN)); err == nil {
				entries = append(entries, indexed{name, tagMap(mapping.Tags, func(t types.Tag) (k, v *string) { return t.Key, t.Value })})
			}
		}
		return entries
	})
}

func (s *survey) readTagIndex(ctx context.Context) error {
	var mu sync.Mutex
	search := func(ctx context.Context, client *tagging.Client, keys []string, keep func(indexed) bool) error {
		// The filters of one call must all match, so each key needs its own.
		wanted := convert(keys, func(key string) types.TagFilter { return types.TagFilter{Key: &key} })
		if s.uuid != "" {
			wanted = append(wanted, types.TagFilter{Key: new(uuidTag), Values: []string{s.uuid}})
		}
		return each(ctx, wanted, func(ctx context.Context, filter types.TagFilter) error {
			entries, err := readIndex(ctx, client, tagging.GetResourcesInput{TagFilters: []types.TagFilter{filter}})
			mu.Lock()
			defer mu.Unlock()
			s.indexed = append(s.indexed, slices.DeleteFunc(entries, func(r indexed) bool { return !keep(r) })...)
			return err
		})
	}
	regionalIndex := func(ctx context.Context) error {
		return search(ctx, s.tagging, s.keys(), func(r indexed) bool { return r.arn.Service != "ec2" })
	}
	if s.globalTagging == s.tagging || s.scope == regional {
		return regionalIndex(ctx)
	}
	return together(ctx, regionalIndex, func(ctx context.Context) error {
		// With the domain known, names find all that provisioner makes.
		optional := s.id.Domain != ""
		if optional {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, globalIndexPatience)
			defer cancel()
		}
		err := search(ctx, s.globalTagging, s.keys()[:1], func(r indexed) bool { return r.arn.Service == "route53" || r.arn.Service == "iam" })
		if err != nil && optional {
			s.log.Debug("the tag index of global resources is out of reach", "error", err)
			return nil
		}
		return err
	})
}

// indexedNames returns the last part of each ARN of one type.
func (s *survey) indexedNames(service, kind string) []string {
	var names []string
	for _, r := range s.indexed {
		if r.arn.Service == service && strings.HasPrefix(r.arn.Resource, kind) {
			names = append(names, r.arn.Resource[strings.LastIndex(r.arn.Resource, "/")+1:])
		}
	}
	return sortedSet(names)
}

func (s *survey) untagByARN(name string) func(context.Context, []string) error {
	return func(ctx context.Context, keys []string) error {
		out, err := s.tagging.UntagResources(ctx, &tagging.UntagResourcesInput{ResourceARNList: []string{name}, TagKeys: keys})
		if err != nil {
			return err
		}
		if failed, ok := out.FailedResourcesMap[name]; ok {
			return &smithy.GenericAPIError{Code: string(failed.ErrorCode), Message: text(failed.ErrorMessage)}
		}
		return nil
	}
}

// listIndexed covers what only the index can find.
func (s *survey) listIndexed(ctx context.Context) error {
	listedElsewhere := []string{
		"elasticloadbalancing:", "route53:hostedzone/", "iam:role/", "iam:user/", "iam:instance-profile/",
		"elasticfilesystem:file-system/", "elasticfilesystem:access-point/",
	}
	for _, r := range s.indexed {
		isBucket := r.arn.Service == "s3" && !strings.Contains(r.arn.Resource, "/")
		if isBucket || slices.ContainsFunc(listedElsewhere, func(p string) bool { return strings.HasPrefix(r.arn.Service+":"+r.arn.Resource, p) }) {
			continue
		}
		f := found{Item: resource(r.arn.Service, r.arn.String(), r.tags[nameTag]), claim: s.judge(r.tags), untag: s.untagByARN(r.arn.String())}
		f.Obstacle = "provisioner cannot delete this kind of resource; delete it by hand, or remove the tag (the tag index can take some minutes to notice)"
		s.add(f)
	}
	if err := each(ctx, s.indexedNames("elasticfilesystem", "access-point/"), s.listAccessPoint); err != nil {
		return err
	}
	return each(ctx, s.indexedNames("elasticfilesystem", "file-system/"), s.listFileSystem)
}
