package assets

import (
	"encoding/base64"
	"path/filepath"

	"provisioner/internal/document"
)

// Admin is the first cluster and user of auth/kubeconfig. The certificates are
// PEM, and empty unless they are inline.
type Admin struct {
	Server           string
	CAs, Certificate []byte
	key              []byte
}

type kubeconfig struct {
	Clusters []struct {
		Cluster struct {
			Server string `json:"server"`
			CAs    string `json:"certificate-authority-data"`
		} `json:"cluster"`
	} `json:"clusters"`
	Users []struct {
		User struct {
			Certificate string `json:"client-certificate-data"`
			Key         string `json:"client-key-data"`
		} `json:"user"`
	} `json:"users"`
}

func (a *Assets) readKubeconfig() error {
	data, err := ReadFile(a.Dir, KubeconfigFile)
	if err != nil {
		return err
	}
	source, err := document.Parse(filepath.Join(a.Dir, KubeconfigFile), data)
	if err != nil {
		return err
	}
	var config kubeconfig
	source.Decode(&config)
	decode := func(path, text string) []byte {
		decoded, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			source.Errorf(path, "it is not base64")
		}
		return decoded
	}
	if len(config.Clusters) == 0 || config.Clusters[0].Cluster.Server == "" {
		source.Errorf("clusters", "it names no server")
	} else {
		a.Admin.Server = config.Clusters[0].Cluster.Server
		a.Admin.CAs = decode("clusters[0].cluster.certificate-authority-data", config.Clusters[0].Cluster.CAs)
	}
	if len(config.Users) == 0 {
		source.Errorf("users", "it names no user")
	}
	// oc login adds users with tokens, ahead of the administrator too.
	for i, entry := range config.Users {
		if path := document.Index("users", i); entry.User.Certificate != "" && a.Admin.Certificate == nil {
			a.Admin.Certificate = decode(path+".user.client-certificate-data", entry.User.Certificate)
			a.Admin.key = decode(path+".user.client-key-data", entry.User.Key)
		}
	}
	a.Kubeconfig = data
	return source.Problems().Err()
}
