package aws

import (
	"fmt"
	"strings"
)

const (
	controllerIdentityKind = "AWSClusterControllerIdentity"
	controllerIdentityName = "default"
)

// Identity is the object by which the provider logs in.
type Identity struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// ParseIdentity reads KIND/NAME, where the kind may be short. "" is the zero
// Identity.
func ParseIdentity(text string) (Identity, error) {
	if text == "" {
		return Identity{}, nil
	}
	given, name, _ := strings.Cut(text, "/")
	for short, kind := range map[string]string{
		"controller": controllerIdentityKind, "role": "AWSClusterRoleIdentity", "static": "AWSClusterStaticIdentity",
	} {
		if name != "" && (strings.EqualFold(given, short) || strings.EqualFold(given, kind)) {
			return Identity{Kind: kind, Name: name}, nil
		}
	}
	return Identity{}, fmt.Errorf("the identity %q is not role/NAME, static/NAME or controller/default", text)
}
