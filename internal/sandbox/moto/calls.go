package moto

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// failure carries an error from must to catch. This package makes long runs of
// calls in which any error ends the run, and nothing more is to be said of it.
type failure struct{ err error }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// catch is deferred by every exported function that reaches must or check.
func catch(err *error) {
	switch caught := recover().(type) {
	case nil:
	case failure:
		*err = caught.err
	default:
		panic(caught)
	}
}

type paginator[Page, Option any] interface {
	HasMorePages() bool
	NextPage(ctx context.Context, options ...Option) (Page, error)
}

func pages[Page, Option any](ctx context.Context, p paginator[Page, Option]) []Page {
	var all []Page
	for p.HasMorePages() {
		all = append(all, must(p.NextPage(ctx)))
	}
	return all
}

// tagsOf reads any service's list of keys and values.
func tagsOf[Tag any](list []Tag) map[string]string {
	var pairs []struct{ Key, Value string }
	check(json.Unmarshal(must(json.Marshal(list)), &pairs))
	tags := map[string]string{}
	for _, pair := range pairs {
		tags[pair.Key] = pair.Value
	}
	return tags
}

// tagList writes one.
func tagList[Tag any](tags map[string]string) []Tag {
	var pairs []struct{ Key, Value string }
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		pairs = append(pairs, struct{ Key, Value string }{key, tags[key]})
	}
	var list []Tag
	check(json.Unmarshal(must(json.Marshal(pairs)), &list))
	return list
}

func tagSpec(kind ec2types.ResourceType, tags map[string]string) []ec2types.TagSpecification {
	return []ec2types.TagSpecification{{ResourceType: kind, Tags: tagList[ec2types.Tag](tags)}}
}

func filter(name string, values ...string) ec2types.Filter {
	return ec2types.Filter{Name: &name, Values: values}
}

func where[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}
