package sweep

import (
	"cmp"
	"context"
	"slices"

	"provisioner/internal/model"
)

// Data describes an item that holds people's data. The cluster's tag proves who
// made it, and not that its owner wants it gone: backup tools copy tags.
type Data struct {
	// Reason says why it stays. It is empty for a persistent volume, file system
	// or share, whose reclaim policy decides.
	Reason string
	// Always keeps it, for that Reason, even under Policy.IncludeData.
	Always bool
	// Disposable marks what is not people's data after all, such as a machine's
	// disk. It stays only if something that stays needs it.
	Disposable bool
	// Size and Command are those of model.Kept.
	Size, Command string

	// Answer is the value of the item's tag AnswerTag, and Record writes it, or
	// removes the tag if it is empty. Both are for items without a Reason.
	Answer string
	Record func(ctx context.Context, answer string) error
}

// IsVolume reports whether the item's reclaim policy decides its fate.
func (i Item) IsVolume() bool {
	return !i.Foreign && i.Data != nil && !i.Data.Disposable && i.Data.Reason == ""
}

// The reclaim policies that a Policy tells apart. Any other keeps the volume.
const (
	ReclaimDelete = "Delete"
	// ReclaimPart is for a file system of which only directories are volumes.
	ReclaimPart = "Part"
)

// Policy decides which data goes. The zero value lets only those volumes go
// for which an earlier run recorded the answer Delete.
type Policy struct {
	// IncludeData lets all data go that is not kept Always.
	IncludeData bool
	// Reclaim is the cluster's answer: the reclaim policy of each persistent
	// volume, by its ID in the cloud. It is nil if there was none, and NoAnswer
	// then says why.
	Reclaim  map[string]string
	NoAnswer string
}

// State says what a sweep of the listing would remove, and what it would keep.
func (p Policy) State(listing Listing) *model.State {
	doomed, kept := p.divide(listing)
	g := graph{known: map[Key]*task{}}
	g.merge(doomed)
	obstacles := g.obstacles()
	state := &model.State{
		Source: model.SourceCloud, Machines: listing.Machines, Resources: []model.Resource{}, Kept: kept, Unseen: listing.Unseen,
	}
	for _, t := range g.tasks {
		if !t.Foreign {
			t.Blocked = obstacles[t]
			state.Resources = append(state.Resources, t.Resource)
		}
	}
	slices.SortFunc(state.Resources, compareResources)
	return state
}

// divide parts a listing into what is to go and what stays.
func (p Policy) divide(listing Listing) (doomed []Item, kept []model.Kept) {
	p = p.withRecordedAnswers(listing)
	items := map[Key]Item{}
	for _, item := range listing.Items {
		items[item.Key()] = item
	}
	stays := map[Key]model.Kept{}
	var keep func(item Item, reason string, always bool)
	keep = func(item Item, reason string, always bool) {
		if before, known := stays[item.Key()]; known && (before.Always || !always) {
			return
		}
		data := cmp.Or(item.Data, &Data{})
		stays[item.Key()] = model.Kept{
			Kind: item.Kind, ID: item.ID, Name: item.Name, Reason: reason, Size: data.Size, Command: data.Command, Always: always,
		}
		for _, key := range item.Before {
			if needed, listed := items[key]; listed && !needed.Creator {
				keep(needed, cmp.Or(p.lasting(needed, always), label(item.Resource)+" stays, and needs it"), always)
			}
		}
	}
	for _, item := range listing.Items {
		if reason := p.reasonToKeep(item); reason != "" {
			keep(item, reason, item.Data.Always || item.Foreign)
		}
	}
	for _, item := range listing.Items {
		if _, stays := stays[item.Key()]; !stays {
			doomed = append(doomed, item)
		}
	}
	for key, k := range stays {
		if !items[key].Foreign {
			kept = append(kept, k)
		}
	}
	slices.SortFunc(kept, func(a, b model.Kept) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	return doomed, kept
}

// lasting returns an item's own reason to stay, if that holds as long as another's.
func (p Policy) lasting(item Item, always bool) string {
	if always && (item.Data == nil || !item.Data.Always) {
		return ""
	}
	return p.reasonToKeep(item)
}

// reasonToKeep is empty for an item that may go.
func (p Policy) reasonToKeep(item Item) string {
	data := item.Data
	switch {
	case data == nil, data.Disposable:
		return ""
	case data.Always || item.Foreign:
		return cmp.Or(data.Reason, "it is not the cluster's alone")
	case p.IncludeData:
		return ""
	case data.Reason != "":
		return data.Reason
	}
	switch policy, known := p.Reclaim[item.ID]; {
	case policy == ReclaimDelete:
		return ""
	case policy == ReclaimPart:
		return "only directories in it are persistent volumes, so it may hold other data"
	case known:
		return "its reclaim policy is " + policy
	case p.NoAnswer != "":
		return "its reclaim policy is unknown: " + p.NoAnswer
	}
	return "no persistent volume of the cluster names it"
}
