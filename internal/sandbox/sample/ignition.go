package sample

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net"
	"slices"

	"sigs.k8s.io/yaml"
)

const ignitionVersion = "3.2.0"

func dataURL(content []byte) string {
	return "data:text/plain;charset=utf-8;base64," + base64.StdEncoding.EncodeToString(content)
}

// bootstrapFiles returns the files of bootstrap.ign by absolute path.
func (g *generator) bootstrapFiles(kubeconfig []byte) (map[string][]byte, error) {
	files := map[string][]byte{
		"/root/.docker/config.json":      []byte(g.pullSecret),
		"/opt/openshift/auth/kubeconfig": kubeconfig,
		// Brings the config to the size of a real one, far past any user-data limit.
		"/usr/local/bin/bootkube.sh": append([]byte("#!/usr/bin/env bash\n"), bytes.Repeat([]byte("# sample\n"), 20000)...),
	}
	for name, pair := range g.certificates {
		files["/opt/openshift/tls/"+name+".crt"] = pair.Cert
		if name != "root-ca" {
			files["/opt/openshift/tls/"+name+".key"] = pair.Key
		}
	}
	if g.config.TrustBundle != "" {
		files["/etc/pki/ca-trust/source/anchors/ca.crt"] = []byte(g.config.TrustBundle)
	}
	manifests, err := g.manifests()
	if err != nil {
		return nil, err
	}
	for path, manifest := range manifests {
		if files["/opt/openshift/"+path], err = yaml.Marshal(manifest); err != nil {
			return nil, err
		}
	}
	if g.Manifests != nil {
		g.Manifests.layOver(files, g.PublicZoneID)
	}
	maps.Copy(files, g.Files)
	maps.DeleteFunc(files, func(_ string, content []byte) bool { return content == nil })
	return files, nil
}

func bootstrapIgnition(files map[string][]byte, authorizedKeys ...string) ([]byte, error) {
	entries := []object{{
		"path": "/etc/motd", "mode": 0o644, "overwrite": false, "user": object{"name": "root"},
		"append": []object{{"source": dataURL([]byte("This is a sample bootstrap machine.\n"))}},
	}}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		entries = append(entries, object{
			"path": path, "mode": 0o600, "overwrite": true, "user": object{"name": "root"},
			"contents": object{"source": dataURL(files[path])},
		})
	}
	return json.Marshal(object{
		"ignition": object{"version": ignitionVersion},
		"passwd":   object{"users": []object{{"name": "core", "sshAuthorizedKeys": authorizedKeys}}},
		"storage":  object{"files": entries},
		"systemd": object{"units": []object{{
			"name": "bootkube.service", "contents": "[Service]\nExecStart=/usr/local/bin/bootkube.sh\n",
		}}},
	})
}

// pointerIgnition sends a machine to the machine config server.
func (g *generator) pointerIgnition(role string) ([]byte, error) {
	host := "api-int." + g.domain()
	if vips := g.config.Platform.OpenStack.APIVIPs; len(vips) > 0 {
		host = vips[0]
	}
	return json.Marshal(object{"ignition": object{
		"version": ignitionVersion,
		"config":  object{"merge": []object{{"source": "https://" + net.JoinHostPort(host, "22623") + "/config/" + role}}},
		"security": object{"tls": object{
			"certificateAuthorities": []object{{"source": dataURL(g.certificates["root-ca"].Cert)}},
		}},
	}})
}
