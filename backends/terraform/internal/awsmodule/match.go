package awsmodule

import (
	"context"
	"fmt"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/samber/lo"

	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/internal/aws"
	"provisioner/internal/cloud"
	"provisioner/internal/cluster"
	"provisioner/internal/parallel"
)

// matcher finds the objects that the module's variables call for. Targets are
// not sought, since making those again changes nothing.
type matcher struct {
	*module.Matches
	*cluster.Description
	cloud *aws.Cloud
	built aws.Built
}

// Match implements module.Module.
func (Module) Match(ctx context.Context, c cloud.Cloud, d *cluster.Description, found *module.Matches) error {
	clients, ok := c.(*aws.Cloud)
	if !ok {
		return fmt.Errorf("%T is not AWS", c)
	}
	built, err := clients.Built(ctx)
	if err != nil {
		return err
	}
	m := matcher{found, d, clients, built}
	vpcID := d.AWS.VPC.ID
	if !d.AWS.VPC.Existing {
		vpcID = m.network()
	}
	m.instance(keyed("module.bootstrap", d.AWS.Bootstrap.Name)+".module.machine", d.AWS.Bootstrap.Name)
	for _, name := range d.ControlPlaneNames() {
		m.instance(keyed("module.control_plane", name), name)
	}
	m.dns()
	return parallel.Run(ctx, m.iam, m.loadBalancers, func(ctx context.Context) error { return m.securityGroups(ctx, vpcID) })
}

// add matches an address with the resources of a name. inspect gets each with its ID, says what
// else there is to know of it, and reports whether it fits. add returns the ID that counts.
func add[T any](m matcher, address state.Address, name string, inspect func(aws.Own[T], *module.Object) bool) string {
	var objects []module.Object
	for _, own := range named[T](m, name) {
		if object := (module.Object{ID: own.ID}); inspect(own, &object) {
			objects = append(objects, object)
		}
	}
	return m.Add(address, objects...)
}

// named returns the cluster's resources of one kind and name.
func named[T any](m matcher, name string) []aws.Own[T] {
	return slices.DeleteFunc(aws.Select[T](m.built), func(own aws.Own[T]) bool { return !strings.EqualFold(own.Name, name) })
}

// has reports whether any of the cluster's resources of one kind passes the test.
func has[T any](m matcher, test func(T) bool) bool {
	return slices.ContainsFunc(aws.Select[T](m.built), func(own aws.Own[T]) bool { return test(own.Facts) })
}

func keyed(block state.Address, key string) state.Address { return block.Key(key) }

func (m matcher) iam(ctx context.Context) error {
	for _, p := range m.AWS.Profiles {
		if p.Existing {
			continue
		}
		addUnique[iamtypes.InstanceProfile](m, "aws_iam_instance_profile.machine", p.Name)
		if p.ExistingRole || !addUnique[iamtypes.Role](m, "aws_iam_role.machine", p.Role) {
			continue
		}
		// The policy is sought because making it again would drop what others added to it.
		_, err := m.cloud.IAM.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &p.Role, PolicyName: &p.Policy})
		if err == nil {
			m.AddUnique(keyed("aws_iam_role_policy.machine", p.Role), p.Role+":"+p.Policy)
		} else if !aws.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// addUnique is for a kind whose names are unique. It reports whether there is one.
func addUnique[T any](m matcher, block state.Address, name string) bool {
	own, found := lo.Last(named[T](m, name))
	if found {
		m.AddUnique(block.Key(name), own.ID)
	}
	return found
}

func (m matcher) loadBalancers(ctx context.Context) error {
	for _, wanted := range m.AWS.LoadBalancers {
		for _, listener := range wanted.Listeners {
			addUnique[elbtypes.TargetGroup](m, "aws_lb_target_group.api", listener.TargetGroup)
		}
		for _, balancer := range named[elbtypes.LoadBalancer](m, wanted.Name) {
			if err := m.loadBalancer(ctx, wanted, balancer); err != nil && !aws.IsNotFound(err) {
				return err
			}
		}
	}
	return nil
}

func (m matcher) loadBalancer(ctx context.Context, wanted cluster.LoadBalancer, own aws.Own[elbtypes.LoadBalancer]) error {
	lb, object := own.Facts, module.Object{ID: own.ID}
	if lb.State != nil && lb.State.Code == elbtypes.LoadBalancerStateEnumProvisioning {
		object.Pending = string(lb.State.Code)
	} else if lb.State != nil && lb.State.Code == elbtypes.LoadBalancerStateEnumFailed {
		object.Fault = "AWS could not set it up. " + sdk.ToString(lb.State.Reason)
		object.Remove = own.Remove
	}
	m.Add(keyed("aws_lb.api", wanted.Name), object)

	listeners, err := aws.Collect(ctx, elb.NewDescribeListenersPaginator(m.cloud.ELB, &elb.DescribeListenersInput{LoadBalancerArn: lb.LoadBalancerArn}),
		func(p *elb.DescribeListenersOutput) []elbtypes.Listener { return p.Listeners })
	for _, listener := range listeners {
		for _, described := range wanted.Listeners {
			if described.Port == int(sdk.ToInt32(listener.Port)) {
				m.AddUnique(keyed("aws_lb_listener.api", described.TargetGroup), sdk.ToString(listener.ListenerArn))
			}
		}
	}
	return err
}

func (m matcher) dns() {
	privateID := m.AWS.DNS.PrivateZoneID
	if privateID == "" {
		privateID = add(m, "aws_route53_zone.private[0]", m.Domain, func(z aws.Own[aws.Zone], o *module.Object) bool {
			const ownRecords = 2 // SOA and NS; a zone with more cannot be deleted
			o.Used, o.Remove = z.Facts.Records > ownRecords, z.Remove
			o.Complete = func(ctx context.Context) error { return m.tagZone(ctx, z.ID) }
			return true
		})
	}
	for _, record := range m.AWS.DNS.Records {
		if record.Public {
			m.record("aws_route53_record.public", m.AWS.DNS.PublicZoneID, record)
		} else {
			m.record("aws_route53_record.private", privateID, record)
		}
	}
}

// tagZone adds the tags that a zone lacks if its maker was stopped in between.
func (m matcher) tagZone(ctx context.Context, id string) error {
	const kind, tagsPerCall = dnstypes.TagResourceTypeHostedzone, 10
	reply, err := m.cloud.Route53.ListTagsForResource(ctx, &route53.ListTagsForResourceInput{ResourceType: kind, ResourceId: &id})
	if err != nil {
		return err
	}
	missing := aws.OwnedTags(m.Description, m.AWS.DNS.PrivateZoneTag)
	for _, tag := range reply.ResourceTagSet.Tags {
		delete(missing, sdk.ToString(tag.Key))
	}
	for tags := range slices.Chunk(aws.Route53Tags(missing), tagsPerCall) {
		input := &route53.ChangeTagsForResourceInput{ResourceType: kind, ResourceId: &id, AddTags: tags}
		if _, err := m.cloud.Route53.ChangeTagsForResource(ctx, input); err != nil {
			return err
		}
	}
	return nil
}

// record adopts a record only if it points at its load balancer.
func (m matcher) record(block state.Address, zoneID string, wanted cluster.Record) {
	kind := string(lo.Ternary(m.AWS.DNS.CNAME, dnstypes.RRTypeCname, dnstypes.RRTypeA))
	for _, lb := range named[elbtypes.LoadBalancer](m, wanted.LoadBalancer) {
		want := aws.Record{ZoneID: zoneID, Type: kind, Target: strings.ToLower(sdk.ToString(lb.Facts.DNSName))}
		if slices.ContainsFunc(named[aws.Record](m, wanted.Name), func(r aws.Own[aws.Record]) bool { return r.Facts == want }) {
			m.AddUnique(block.Key(wanted.Name), zoneID+"_"+wanted.Name+"_"+kind)
		}
	}
}
