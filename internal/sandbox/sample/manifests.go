package sample

import (
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// manifests returns the YAML files of bootstrap.ign, by path below /opt/openshift.
func (g *generator) manifests() (map[string]object, error) {
	manifests, err := g.machines()
	if err != nil {
		return nil, err
	}
	public := maps.Clone(g.document)
	public["pullSecret"] = ""
	publicYAML, err := yaml.Marshal(public)
	if err != nil {
		return nil, err
	}
	manifests["manifests/cluster-config.yaml"] = object{
		"apiVersion": "v1", "kind": "ConfigMap",
		"metadata": object{"name": "cluster-config-v1", "namespace": "kube-system"},
		"data":     object{"install-config": string(publicYAML)},
	}
	manifests["manifests/openshift-config-secret-pull-secret.yaml"] =
		secret("openshift-config", "pull-secret", map[string][]byte{".dockerconfigjson": []byte(g.pullSecret)})
	manifests["manifests/cluster-dns-02-config.yml"] = clusterConfig("DNS", g.dnsSpec(), object{})
	manifests["manifests/cluster-proxy-01-config.yaml"] = g.proxyConfig()
	manifests["manifests/cluster-infrastructure-02-config.yml"] = g.infrastructureConfig()
	schedulable := !slices.ContainsFunc(g.config.Compute, func(p pool) bool { return p.Replicas > 0 })
	manifests["manifests/cluster-scheduler-02-config.yml"] =
		clusterConfig("Scheduler", object{"mastersSchedulable": schedulable, "policy": object{"name": ""}}, object{})
	if g.config.CredentialsMode != "Manual" {
		manifests["openshift/99_cloud-creds-secret.yaml"] = g.cloudCredentials()
	}
	return manifests, nil
}

func clusterConfig(kind string, spec, status object) object {
	return object{
		"apiVersion": "config.openshift.io/v1", "kind": kind,
		"metadata": object{"name": "cluster", "creationTimestamp": nil},
		"spec":     spec, "status": status,
	}
}

func secret(namespace, name string, data map[string][]byte) object {
	return object{"apiVersion": "v1", "kind": "Secret", "metadata": object{"name": name, "namespace": namespace}, "data": data}
}

func (g *generator) dnsSpec() object {
	spec := object{"baseDomain": g.domain()}
	if g.Platform != AWS {
		return spec
	}
	spec["privateZone"] = object{"tags": object{"Name": g.InfraID + "-int", "kubernetes.io/cluster/" + g.InfraID: "owned"}}
	if zone := g.config.Platform.AWS.HostedZone; zone != "" {
		spec["privateZone"] = object{"id": zone}
	}
	if g.external() {
		spec["publicZone"] = object{"id": g.PublicZoneID}
	}
	return spec
}

func (g *generator) proxyConfig() object {
	spec, status := object{"trustedCA": object{"name": ""}}, object{}
	if proxy := g.config.Proxy; proxy != nil {
		for key, value := range map[string]string{"httpProxy": proxy.HTTP, "httpsProxy": proxy.HTTPS, "noProxy": proxy.NoProxy} {
			if value != "" {
				spec[key], status[key] = value, value
			}
		}
		if proxy.NoProxy != "*" {
			direct := []string{
				".cluster.local", ".svc", g.MachineNetwork, "10.128.0.0/14", "127.0.0.1", "169.254.169.254",
				"172.30.0.0/16", "api-int." + g.domain(), "localhost", proxy.NoProxy,
			}
			status["noProxy"] = strings.TrimSuffix(strings.Join(direct, ","), ",")
		}
	}
	return clusterConfig("Proxy", spec, status)
}

func (g *generator) infrastructureConfig() object {
	platform := object{"type": "AWS", "aws": object{"region": g.config.Platform.AWS.Region}}
	if g.Platform == OpenStack {
		platform = object{"type": "OpenStack", "openstack": object{"apiServerInternalIPs": g.config.Platform.OpenStack.APIVIPs}}
	}
	return clusterConfig("Infrastructure", object{"platformSpec": object{"type": platform["type"]}}, object{
		"infrastructureName":   g.InfraID,
		"apiServerURL":         "https://api." + g.domain() + ":6443",
		"apiServerInternalURI": "https://api-int." + g.domain() + ":6443",
		"platform":             platform["type"],
		"platformStatus":       platform,
	})
}

func (g *generator) cloudCredentials() object {
	if g.Platform == OpenStack {
		clouds := "clouds:\n  openstack:\n    auth:\n      auth_url: https://keystone.example.test/v3\n" +
			"      username: installer\n      password: " + g.canary("cloud") + "\n"
		return secret("kube-system", "openstack-credentials", map[string][]byte{"clouds.yaml": []byte(clouds)})
	}
	return secret("kube-system", "aws-creds", map[string][]byte{
		"aws_access_key_id":     []byte("AKIAIOSFODNN7EXAMPLE"),
		"aws_secret_access_key": []byte(g.canary("cloud")),
	})
}
