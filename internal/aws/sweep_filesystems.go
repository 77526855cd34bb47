package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/efs"
	efstypes "github.com/aws/aws-sdk-go-v2/service/efs/types"

	"provisioner/internal/sweep"
)

func (s *survey) efsResource(kind, id string, list []efstypes.Tag) found {
	t := tagMap(list, func(t efstypes.Tag) (k, v *string) { return t.Key, t.Value })
	return found{Item: resource(kind, id, t[nameTag]), claim: s.judge(t), untag: func(ctx context.Context, keys []string) error {
		return only(s.efs.UntagResource(ctx, &efs.UntagResourceInput{ResourceId: &id, TagKeys: keys}))
	}}
}

func (s *survey) listAccessPoint(ctx context.Context, id string) error {
	out, err := s.efs.DescribeAccessPoints(ctx, &efs.DescribeAccessPointsInput{AccessPointId: &id})
	if err != nil || len(out.AccessPoints) == 0 {
		return unlessGone(err)
	}
	f := s.efsResource(kindAccessPoint, id, out.AccessPoints[0].Tags)
	f.Remove = func(ctx context.Context) error {
		return only(s.efs.DeleteAccessPoint(ctx, &efs.DeleteAccessPointInput{AccessPointId: &id}))
	}
	s.add(f)
	return nil
}

func (s *survey) mountTargets(ctx context.Context, id string) ([]efstypes.MountTargetDescription, error) {
	pages := efs.NewDescribeMountTargetsPaginator(s.efs, &efs.DescribeMountTargetsInput{FileSystemId: &id})
	return Collect(ctx, pages, func(p *efs.DescribeMountTargetsOutput) []efstypes.MountTargetDescription { return p.MountTargets })
}

func (s *survey) listFileSystem(ctx context.Context, id string) error {
	out, err := s.efs.DescribeFileSystems(ctx, &efs.DescribeFileSystemsInput{FileSystemId: &id})
	if err != nil || len(out.FileSystems) == 0 || out.FileSystems[0].LifeCycleState == efstypes.LifeCycleStateDeleted {
		return unlessGone(err)
	}
	mounts, err := s.mountTargets(ctx, id)
	if err != nil {
		return unlessGone(err)
	}
	s.lock.Lock()
	for _, mount := range mounts {
		s.mountInterfaces[text(mount.NetworkInterfaceId)] = id
	}
	s.lock.Unlock()
	f := s.efsResource(kindFileSystem, id, out.FileSystems[0].Tags)
	f.Remove = func(ctx context.Context) error { return s.deleteFileSystem(ctx, id) }
	s.add(f)
	return nil
}

func (s *survey) deleteFileSystem(ctx context.Context, id string) error {
	mounts, err := s.mountTargets(ctx, id)
	if err != nil {
		return err
	}
	if len(mounts) == 0 {
		return only(s.efs.DeleteFileSystem(ctx, &efs.DeleteFileSystemInput{FileSystemId: &id}))
	}
	for _, mount := range mounts {
		if mount.LifeCycleState == efstypes.LifeCycleStateDeleting {
			continue
		}
		if _, err := s.efs.DeleteMountTarget(ctx, &efs.DeleteMountTargetInput{MountTargetId: mount.MountTargetId}); unlessGone(err) != nil {
			return err
		}
	}
	return sweep.Pending("its mount targets are being deleted")
}
