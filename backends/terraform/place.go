package terraform

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	"provisioner/internal/model"
)

// placeSettings name a state within each type of backend, outermost first. The
// way there, such as an endpoint or a login, may be secret or differ by machine.
var placeSettings = []string{
	"storage_account_name", "namespace", "container_name", "bucket", "prefix", "key", "path", "secret_suffix", "schema_name",
}

// Place names a shared state, as in s3://BUCKET/KEY.
func (b *Backend) Place() (string, error) {
	s, err := b.openStore()
	if err != nil || !s.remote() {
		return "", err
	}
	var parts []string
	for _, key := range placeSettings {
		if value := s.Settings[key]; value != "" {
			parts = append(parts, value)
		}
	}
	place := s.Type + "://" + strings.Join(parts, "/")
	if address, err := url.Parse(s.Settings["address"]); s.Type == "http" && err == nil && address.Host != "" {
		place = address.Scheme + "://" + address.Host + address.Path
	}
	if len(place) <= model.MaxPlace {
		return place, nil
	}
	// Places that differ only in their ends must still differ.
	sum := sha256.Sum256([]byte(place))
	end := fmt.Sprintf("...%x", sum[:4])
	return strings.ToValidUTF8(place[:model.MaxPlace-len(end)], "") + end, nil
}
