package assets

// Metadata is metadata.json. Exactly one of its platforms is set.
type Metadata struct {
	ClusterName string `json:"clusterName"`
	ClusterID   string `json:"clusterID"`
	InfraID     string `json:"infraID"`

	AWS       *AWSMetadata       `json:"aws"`
	OpenStack *OpenStackMetadata `json:"openstack"`
}

// AWSMetadata says where on AWS a cluster is.
type AWSMetadata struct {
	Region string `json:"region"`
	// Identifier lists the tag sets of which any marks a resource as the cluster's.
	Identifier       []map[string]string `json:"identifier"`
	ClusterDomain    string              `json:"clusterDomain"`
	HostedZoneRole   string              `json:"hostedZoneRole"`
	ServiceEndpoints []struct {
		Name string `json:"name"`
		URL  string `json:"url"`
	} `json:"serviceEndpoints"`
}

// OpenStackMetadata says in which OpenStack cloud a cluster is.
type OpenStackMetadata struct {
	Cloud      string            `json:"cloud"`
	Identifier map[string]string `json:"identifier"`
}

// ReadMetadata reads metadata.json alone.
func ReadMetadata(dir string) (*Metadata, error) {
	var m Metadata
	if err := readJSON(dir, MetadataFile, &m); err != nil {
		return nil, err
	}
	switch {
	case m.InfraID == "":
		return nil, fileError(dir, MetadataFile, "infraID is missing")
	case m.AWS == nil && m.OpenStack == nil:
		return nil, fileError(dir, MetadataFile, "it names neither aws nor openstack, the only platforms that are supported")
	case m.AWS != nil && m.OpenStack != nil:
		return nil, fileError(dir, MetadataFile, "it names both aws and openstack")
	case m.AWS != nil && m.AWS.Region == "":
		return nil, fileError(dir, MetadataFile, "aws.region is missing")
	}
	return &m, nil
}
