package aws

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/efs"
	"github.com/aws/aws-sdk-go-v2/service/efs/types"

	"provisioner/internal/parallel"
	"provisioner/internal/sweep"
)

// vpcMark is "FILE-SYSTEM VPC" on a file system that stays mounted in an existing
// VPC, which nothing else shows to have been the cluster's once that is gone.
const vpcMark = markPrefix + "cluster-vpc"

type fileSystem struct {
	types.FileSystemDescription
	mounts []types.MountTargetDescription
	points []types.AccessPointDescription
}

func fromEFS(list []types.Tag) tags {
	return tagMap(list, func(t types.Tag) (k, v *string) { return t.Key, t.Value })
}

func (s *search) efsResource(kind, id string, t tags) found {
	untag := func(ctx context.Context, keys []string) error {
		return only(s.efs.UntagResource(ctx, &efs.UntagResourceInput{ResourceId: &id, TagKeys: keys}))
	}
	return found{Item: resource(kind, id, t[nameTag]), claim: s.judge(t), untag: untag, setTag: func(ctx context.Context, key, value string) error {
		if value == "" {
			return untag(ctx, []string{key})
		}
		return only(s.efs.TagResource(ctx, &efs.TagResourceInput{ResourceId: &id, Tags: []types.Tag{{Key: &key, Value: &value}}}))
	}}
}

func (s *search) accessPoints(ctx context.Context, input efs.DescribeAccessPointsInput) ([]types.AccessPointDescription, error) {
	return Collect(ctx, efs.NewDescribeAccessPointsPaginator(s.efs, &input), func(p *efs.DescribeAccessPointsOutput) []types.AccessPointDescription { return p.AccessPoints })
}

func (s *search) mountTargets(ctx context.Context, id string) ([]types.MountTargetDescription, error) {
	pages := efs.NewDescribeMountTargetsPaginator(s.efs, &efs.DescribeMountTargetsInput{FileSystemId: &id})
	return Collect(ctx, pages, func(p *efs.DescribeMountTargetsOutput) []types.MountTargetDescription { return p.MountTargets })
}

// readEFS lists the access points, and reads what listFileSystems needs.
func (s *search) readEFS(ctx context.Context) error {
	if err := parallel.Each(ctx, parallelReads, s.indexedNames("elasticfilesystem", "file-system/"), s.readFileSystem); err != nil {
		return err
	}
	rest := s.indexedNames("elasticfilesystem", "access-point/")
	for _, system := range s.fileSystems {
		for _, point := range system.points {
			s.listAccessPoint(point)
			rest = slices.DeleteFunc(rest, func(id string) bool { return id == text(point.AccessPointId) })
		}
	}
	return parallel.Each(ctx, parallelReads, rest, func(ctx context.Context, id string) error {
		points, err := s.accessPoints(ctx, efs.DescribeAccessPointsInput{AccessPointId: &id})
		for _, point := range points {
			s.listAccessPoint(point)
		}
		return unlessGone(err)
	})
}

func (s *search) readFileSystem(ctx context.Context, id string) error {
	out, err := s.efs.DescribeFileSystems(ctx, &efs.DescribeFileSystemsInput{FileSystemId: &id})
	if err != nil || len(out.FileSystems) == 0 || out.FileSystems[0].LifeCycleState == types.LifeCycleStateDeleted {
		return unlessGone(err)
	}
	system := fileSystem{FileSystemDescription: out.FileSystems[0]}
	if system.mounts, err = s.mountTargets(ctx, id); err != nil {
		return unlessGone(err)
	}
	if system.points, err = s.accessPoints(ctx, efs.DescribeAccessPointsInput{FileSystemId: &id}); err != nil {
		return unlessGone(err)
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	s.fileSystems[id] = system
	return nil
}

func (s *search) listAccessPoint(point types.AccessPointDescription) {
	t := fromEFS(point.Tags)
	f := s.efsResource(kindAccessPoint, text(point.AccessPointId), t)
	if f.claim.standing < shared || point.LifeCycleState == types.LifeCycleStateDeleted {
		return
	}
	f.Before = keys(kindFileSystem, text(point.FileSystemId))
	if point.LifeCycleState != types.LifeCycleStateDeleting {
		f.Data = volumeData(f, t, "part of "+text(point.FileSystemId), s.command("efs", "delete-access-point", "--access-point-id", f.ID))
	}
	f.Remove = func(ctx context.Context) error {
		return only(s.efs.DeleteAccessPoint(ctx, &efs.DeleteAccessPointInput{AccessPointId: point.AccessPointId}))
	}
	s.add(f)
}

// listFileSystems comes before the interfaces, some of which are its mount targets'.
func (s *search) listFileSystems() {
	for _, id := range slices.Sorted(maps.Keys(s.fileSystems)) {
		system := s.fileSystems[id]
		t := fromEFS(system.Tags)
		f := s.efsResource(kindFileSystem, id, t)
		f.Remove = func(ctx context.Context) error { return s.deleteFileSystem(ctx, system) }
		if f.claim.standing == ours && system.LifeCycleState != types.LifeCycleStateDeleting {
			f.Data = volumeData(f, t, "", "")
			if system.SizeInBytes != nil {
				f.Data.Size = byteSize(system.SizeInBytes.Value)
			}
			s.judgeUse(f, system)
		}
		for _, mount := range system.mounts {
			s.listMountTarget(&f, mount)
		}
		if f.Data != nil {
			f.Data.Command += s.command("efs", "delete-file-system", "--file-system-id", id)
		}
		s.add(f)
	}
}

// judgeUse keeps a file system that another cluster or VPC uses.
func (s *search) judgeUse(f found, system fileSystem) {
	if f.claim.neighbour != "" {
		keepAlways(f.Data, neighbourReason(f.claim))
	}
	for _, point := range system.points {
		if other := s.judge(fromEFS(point.Tags)).neighbour; other != "" {
			keepAlways(f.Data, "the cluster "+other+" uses it through "+text(point.AccessPointId))
		}
	}
	for _, mount := range system.mounts {
		for _, group := range s.ec2.interfaces.rows[text(mount.NetworkInterfaceId)].Groups {
			if other := s.judge(fromEC2(s.ec2.groups.rows[text(group.GroupId)].Tags)).neighbour; other != "" {
				keepAlways(f.Data, "the cluster "+other+" reaches it through "+text(group.GroupId))
			}
		}
		vpc := text(mount.VpcId)
		switch mark := f.ID + " " + vpc; {
		case slices.Contains(s.ownedVPCs(), vpc), fromEFS(system.Tags)[vpcMark] == mark:
		case !s.usedVPCs()[vpc]:
			keepAlways(f.Data, "it is mounted in "+vpc+", which is not this cluster's")
		case !f.Data.Always:
			s.needsTag(f, vpcMark, mark)
		}
	}
}

// listMountTarget removes a mount target that would pin the cluster's network,
// whether its file system goes or stays. In an existing VPC one that serves
// others stays, and so do the groups and the subnet that it needs.
func (s *search) listMountTarget(system *found, mount types.MountTargetDescription) {
	id, eni := text(mount.MountTargetId), text(mount.NetworkInterfaceId)
	if system.claim.standing != ours {
		s.mountInterfaces[eni] = system.Key()
		return
	}
	var pinned []sweep.Key
	for _, group := range s.ec2.interfaces.rows[eni].Groups {
		if s.owns(fromEC2(s.ec2.groups.rows[text(group.GroupId)].Tags)) {
			pinned = append(pinned, keys(kindGroup, text(group.GroupId))...)
		}
	}
	if s.owns(fromEC2(s.ec2.subnets.rows[text(mount.SubnetId)].Tags)) {
		pinned = append(pinned, keys(kindSubnet, text(mount.SubnetId))...)
	}
	evidence := "of the cluster's file system " + system.ID
	switch {
	case slices.Contains(s.ownedVPCs(), text(mount.VpcId)):
		evidence = insideEvidence + text(mount.VpcId)
	case system.Data != nil && (system.Data.Always || len(pinned) == 0):
		system.Before = append(system.Before, pinned...)
		system.Data.Command += s.command("efs", "delete-mount-target", "--mount-target-id", id) + " && "
		delete(s.ec2.interfaces.rows, eni)
		return
	}
	item := resource(kindMountTarget, id, system.ID)
	item.Before = slices.Concat(pinned, keys(kindFileSystem, system.ID), keys(kindSubnet, text(mount.SubnetId)), keys(kindVPC, text(mount.VpcId)))
	item.Remove = func(ctx context.Context) error { return s.deleteMountTargets(ctx, system.ID, mount) }
	s.mountInterfaces[eni] = item.Key()
	s.add(found{Item: item, claim: claim{}.presumed(evidence)})
}

// deleteMountTargets touches only those given, as a newer one may be another VPC's.
func (s *search) deleteMountTargets(ctx context.Context, system string, listed ...types.MountTargetDescription) error {
	mounts, err := s.mountTargets(ctx, system)
	for _, mount := range mounts {
		if !slices.ContainsFunc(listed, func(m types.MountTargetDescription) bool { return text(m.MountTargetId) == text(mount.MountTargetId) }) {
			continue
		}
		if mount.LifeCycleState != types.LifeCycleStateDeleting {
			if _, err := s.efs.DeleteMountTarget(ctx, &efs.DeleteMountTargetInput{MountTargetId: mount.MountTargetId}); unlessGone(err) != nil {
				return err
			}
		}
		err = sweep.Pending("a mount target is still being deleted")
	}
	return err
}

func (s *search) deleteFileSystem(ctx context.Context, system fileSystem) error {
	if err := s.deleteMountTargets(ctx, *system.FileSystemId, system.mounts...); err != nil {
		return err
	}
	return only(s.efs.DeleteFileSystem(ctx, &efs.DeleteFileSystemInput{FileSystemId: system.FileSystemId}))
}
