package awsmodule

import (
	"context"
	"maps"
	"slices"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"provisioner/backends/terraform/internal/module"
	"provisioner/backends/terraform/internal/state"
	"provisioner/backends/terraform/internal/survey"
	"provisioner/internal/aws"
)

const anywhere = "0.0.0.0/0"

func (s surveyor) instances() {
	for name, m := range s.Machines {
		machine := keyed("module.control_plane", name)
		if m.Bootstrap {
			machine = s.bootstrapModule() + ".module.machine"
		}
		s.Claim(machine+".aws_instance.this", survey.Select(named[types.Instance](s, name), func(i aws.Own[types.Instance]) (survey.Object, bool) {
			object, phase := survey.Object{ID: i.ID}, types.InstanceStateNamePending
			if i.Facts.State != nil {
				phase = i.Facts.State.Name
			}
			switch phase {
			case types.InstanceStateNamePending:
				object.Pending = string(phase)
			case types.InstanceStateNameShuttingDown:
				object.Pending = survey.Deleting
			}
			if m.Bootstrap {
				object.Remove = i.Remove
			}
			return object, true
		})...)
	}
}

func (s surveyor) securityGroups(ctx context.Context, vpcID string) error {
	parent := func(name string) state.Address {
		if s.SecurityGroups[name].Bootstrap {
			return s.bootstrapModule() + ".module.security_groups"
		}
		return "module.security_groups"
	}
	names := map[string]string{}
	for name := range s.SecurityGroups {
		found := survey.Select(named[types.SecurityGroup](s, name), func(g aws.Own[types.SecurityGroup]) (survey.Object, bool) {
			return survey.Object{ID: g.ID}, sdk.ToString(g.Facts.VpcId) == vpcID
		})
		if id := s.Claim(keyed(parent(name)+".aws_security_group.this", name), found...); len(found) > 0 {
			names[id] = name
		}
	}
	if len(names) == 0 {
		return nil
	}
	query := &ec2.DescribeSecurityGroupRulesInput{Filters: []types.Filter{aws.Filter("group-id", slices.Sorted(maps.Keys(names))...)}}
	rules, err := aws.Collect(ctx, ec2.NewDescribeSecurityGroupRulesPaginator(s.cloud.EC2, query),
		func(p *ec2.DescribeSecurityGroupRulesOutput) []types.SecurityGroupRule { return p.SecurityGroupRules })
	for _, r := range rules {
		name, id := names[sdk.ToString(r.GroupId)], sdk.ToString(r.SecurityGroupRuleId)
		rule := module.Rule{
			Protocol: sdk.ToString(r.IpProtocol), CIDR: sdk.ToString(r.CidrIpv4),
			FromPort: int(sdk.ToInt32(r.FromPort)), ToPort: int(sdk.ToInt32(r.ToPort)),
		}
		if r.ReferencedGroupInfo != nil {
			rule.SourceGroup = names[sdk.ToString(r.ReferencedGroupInfo.GroupId)]
		}
		wanted, ours := s.SecurityGroups[name].Rules[rule.Key()]
		switch egress := sdk.ToBool(r.IsEgress); {
		case egress && name != "" && rule.Protocol == "-1" && rule.CIDR == anywhere:
			s.Note(keyed(parent(name)+".aws_vpc_security_group_egress_rule.this", name), id)
		// The key of an ICMP rule leaves out its type.
		case !egress && ours && (rule.Protocol != "icmp" || rule.FromPort == wanted.FromPort):
			s.Note(keyed(parent(name)+".aws_vpc_security_group_ingress_rule.this", name+" "+rule.Key()), id)
		}
	}
	return err
}
