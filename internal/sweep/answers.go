package sweep

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"provisioner/internal/model"
	"provisioner/internal/parallel"
)

// AnswerTag is the tag, or key of metadata, that carries the answer Delete past
// the end of the cluster's API. Its value is "Delete VOLUME-ID TIME": a copy on
// a restored volume names another ID, and so says nothing.
const AnswerTag = "provisioner-reclaim"

// answerLife is how long an answer holds while the control plane lives, in
// which someone may change the policy.
const answerLife = time.Hour

func answerFor(id string, now time.Time) string {
	return ReclaimDelete + " " + id + " " + now.UTC().Format(time.RFC3339)
}

// withRecordedAnswers fills in Reclaim from the tags, if the API gave none.
func (p Policy) withRecordedAnswers(listing Listing) Policy {
	if p.Reclaim != nil {
		return p
	}
	alive := slices.ContainsFunc(listing.Machines, func(m model.Machine) bool { return m.Role == model.RoleControlPlane })
	p.Reclaim, p.NoAnswer = map[string]string{}, cmp.Or(p.NoAnswer, "the cluster's API was not asked")
	for _, item := range volumes(listing) {
		when, named := strings.CutPrefix(item.Data.Answer, ReclaimDelete+" "+item.ID+" ")
		if at, err := time.Parse(time.RFC3339, when); named && err == nil && (!alive || time.Since(at) < answerLife) {
			p.Reclaim[item.ID] = ReclaimDelete
		}
	}
	return p
}

func volumes(listing Listing) []Item {
	return slices.DeleteFunc(slices.Clone(listing.Items), func(item Item) bool { return !item.IsVolume() || item.Data.Record == nil })
}

// recordAnswers settles the policy for the whole sweep, and makes the tags say
// the same before any machine goes.
func (r *run) recordAnswers(ctx context.Context) error {
	asked := r.Policy.Reclaim != nil
	r.Policy = r.Policy.withRecordedAnswers(r.listing)
	if r.Policy.IncludeData {
		return nil
	}
	return r.eachVolume(func(item Item) error {
		switch goes := r.Policy.Reclaim[item.ID] == ReclaimDelete; {
		case goes && asked:
			if err := item.Data.Record(ctx, answerFor(item.ID, time.Now())); err != nil && ctx.Err() == nil {
				r.Log.Warn(fmt.Sprintf("cannot tag %s with its reclaim policy, so it stays if this run is cut off: %v", label(item.Resource), err))
			}
		case !goes && item.Data.Answer != "":
			return r.erase(ctx, item)
		}
		return nil
	})
}

func (r *run) eraseAnswers(ctx context.Context) error {
	return r.eachVolume(func(item Item) error {
		if r.Policy.Reclaim[item.ID] != ReclaimDelete {
			return nil
		}
		return r.erase(ctx, item)
	})
}

func (r *run) erase(ctx context.Context, item Item) error {
	if err := item.Data.Record(ctx, ""); err != nil && r.Classify(err) != Gone {
		return fmt.Errorf("remove the outdated tag %s from %s, by which a later run would delete it: %w", AnswerTag, label(item.Resource), err)
	}
	return nil
}

func (r *run) eachVolume(do func(Item) error) error {
	var group parallel.Group
	group.SetLimit(r.Parallel)
	for _, item := range volumes(r.listing) {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
