package sandbox

import (
	"slices"

	"github.com/google/uuid"
)

// The reclaim policies.
const (
	Delete = "Delete"
	Retain = "Retain"
)

// Claim is a workload's request for a persistent volume.
type Claim struct {
	Namespace, Name string
	// UID also names the volume.
	UID    string
	Policy string
	// Attached volumes are in use on a node, and BackedUp ones have a snapshot.
	Attached, BackedUp bool
}

// VolumeName is the name of the claim's PersistentVolume.
func (c Claim) VolumeName() string { return "pvc-" + c.UID }

// newClaims gives each policy a volume without a snapshot, since on OpenStack
// a snapshot alone would keep it.
func newClaims() []Claim {
	return []Claim{
		{Namespace: "shop", Name: "cache", UID: uuid.NewString(), Policy: Delete, Attached: true},
		{Namespace: "shop", Name: "reports", UID: uuid.NewString(), Policy: Delete, BackedUp: true},
		{Namespace: "shop", Name: "database", UID: uuid.NewString(), Policy: Retain, Attached: true},
		{Namespace: "shop", Name: "archive", UID: uuid.NewString(), Policy: Retain, BackedUp: true},
	}
}

// VolumeGiB is the size of every persistent volume.
const VolumeGiB = 2

// Volume is a claim's volume in the cloud.
type Volume struct {
	Claim
	ID string
	// HeldBySnapshot is set where the cloud deletes no volume that has a snapshot.
	HeldBySnapshot bool
}

// Data is what a cluster's workloads and backup tools have stored.
type Data struct {
	// Driver is the name of the CSI driver.
	Driver  string
	Volumes []Volume
	// Backups are the IDs of snapshots and buckets.
	Backups []string
}

// Kept returns the sorted IDs of what must outlive the cluster when its API
// has told the volumes' policies.
func (d Data) Kept() []string {
	d.Volumes = slices.DeleteFunc(slices.Clone(d.Volumes), func(v Volume) bool { return v.Policy == Delete && !v.HeldBySnapshot })
	return d.All()
}

// All returns the sorted IDs of all volumes and backups, which must outlive
// the cluster when its API was never asked.
func (d Data) All() []string {
	ids := slices.Clone(d.Backups)
	for _, volume := range d.Volumes {
		ids = append(ids, volume.ID)
	}
	slices.Sort(ids)
	return ids
}
