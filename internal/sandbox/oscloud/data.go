package oscloud

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"
	"golang.org/x/sync/errgroup"

	"provisioner/internal/sandbox"
	"provisioner/internal/sandbox/sample"
)

const (
	csiDriver     = "cinder.csi.openstack.org"
	csiClusterKey = csiDriver + "/cluster"
)

// Store implements sandbox.Cloud. It plays the Cinder CSI driver.
func (c *Cloud) Store(ctx context.Context, cluster *sample.Cluster, claims []sandbox.Claim) (sandbox.Data, error) {
	nodes, err := c.clusterServers(ctx, cluster)
	if err != nil {
		return sandbox.Data{}, err
	}
	if len(nodes) == 0 {
		return sandbox.Data{}, errors.New("the cluster has no node")
	}
	// Workers sort last, and a cluster without any runs workloads on its control plane.
	node := slices.MaxFunc(nodes, func(a, b servers.Server) int { return strings.Compare(a.Name, b.Name) })

	made, backups := make([]sandbox.Volume, len(claims)), make([]string, len(claims))
	group, ctx := errgroup.WithContext(ctx)
	for i, claim := range claims {
		group.Go(func() error {
			id, err := c.makeVolume(ctx, cluster, claim)
			made[i] = sandbox.Volume{Claim: claim, ID: id, HeldBySnapshot: claim.BackedUp}
			if err == nil && claim.Attached {
				err = c.attach(ctx, id, node.ID)
			}
			if err == nil && claim.BackedUp {
				backups[i], err = c.backUp(ctx, cluster, claim, id)
			}
			if err != nil {
				return fmt.Errorf("claim %s: %w", claim.Name, err)
			}
			return nil
		})
	}
	err = group.Wait()
	return sandbox.Data{Driver: csiDriver, Volumes: made, Backups: where(backups, func(id string) bool { return id != "" })}, err
}

func (c *Cloud) makeVolume(ctx context.Context, cluster *sample.Cluster, claim sandbox.Claim) (id string, err error) {
	volume, err := volumes.Create(ctx, c.Project.Volume, volumes.CreateOpts{
		Name: claim.VolumeName(), Size: sandbox.VolumeGiB, Description: "Created by OpenStack Cinder CSI driver",
		Metadata: map[string]string{
			csiClusterKey: cluster.InfraID, "csi.storage.k8s.io/pv/name": claim.VolumeName(),
			"csi.storage.k8s.io/pvc/name": claim.Name, "csi.storage.k8s.io/pvc/namespace": claim.Namespace,
		},
	}, nil).Extract()
	if err != nil {
		return "", err
	}
	return volume.ID, c.awaitVolume(ctx, volume.ID, "available")
}

func (c *Cloud) attach(ctx context.Context, volumeID, serverID string) error {
	if err := volumeattach.Create(ctx, c.Project.Compute, serverID, volumeattach.CreateOpts{VolumeID: volumeID}).Err; err != nil {
		return err
	}
	return c.awaitVolume(ctx, volumeID, "in-use")
}

func (c *Cloud) backUp(ctx context.Context, cluster *sample.Cluster, claim sandbox.Claim, volumeID string) (id string, err error) {
	uid := uuid.NewString()
	snapshot, err := snapshots.Create(ctx, c.Project.Volume, snapshots.CreateOpts{
		VolumeID: volumeID, Name: "snapshot-" + uid, Description: "Created by OpenStack Cinder CSI driver",
		Metadata: map[string]string{
			csiClusterKey: cluster.InfraID, "csi.storage.k8s.io/volumesnapshotcontent/name": "snapcontent-" + uid,
			"csi.storage.k8s.io/volumesnapshot/name": "nightly-" + claim.Name, "csi.storage.k8s.io/volumesnapshot/namespace": claim.Namespace,
		},
	}).Extract()
	if err != nil {
		return "", err
	}
	return snapshot.ID, awaitStatus(ctx, "snapshot "+snapshot.ID, "available", func() (string, error) {
		now, err := snapshots.Get(ctx, c.Project.Volume, snapshot.ID).Extract()
		if err != nil {
			return "", err
		}
		return now.Status, nil
	})
}

func (c *Cloud) awaitVolume(ctx context.Context, id, want string) error {
	return awaitStatus(ctx, "volume "+id, want, func() (string, error) {
		now, err := volumes.Get(ctx, c.Project.Volume, id).Extract()
		if err != nil {
			return "", err
		}
		return now.Status, nil
	})
}

func awaitStatus(ctx context.Context, what, want string, read func() (string, error)) error {
	_, err := backoff.Retry(ctx, func() (string, error) {
		status, err := read()
		switch {
		case err != nil:
			return "", backoff.Permanent(err)
		case strings.EqualFold(status, "error"):
			return "", backoff.Permanent(fmt.Errorf("%s has failed", what))
		case status != want:
			return "", fmt.Errorf("%s is still %s", what, status)
		}
		return status, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(5*time.Minute))
	return err
}
