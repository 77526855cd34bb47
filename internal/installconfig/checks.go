package installconfig

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"provisioner/internal/document"
)

func (c *Config) required(path, value string) {
	if value == "" {
		c.Source.Errorf(path, "it is required")
	}
}

// oneOf lets an absent value pass.
func (c *Config) oneOf(path, value string, allowed ...string) {
	if value != "" && !slices.Contains(allowed, value) {
		c.Source.Errorf(path, "it must be %s, not %.60q", alternatives(allowed), value)
	}
}

// matches lets an absent value pass.
func (c *Config) matches(path, value string, pattern *regexp.Regexp, what string) {
	if value != "" && !pattern.MatchString(value) {
		c.Source.Errorf(path, "%.80q is not %s", value, what)
	}
}

func (c *Config) dnsName(path, value string) {
	c.required(path, value)
	tooLong := func(label string) bool { return len(label) > validation.DNS1123LabelMaxLength }
	if len(validation.IsDNS1123Subdomain(value)) > 0 || slices.ContainsFunc(strings.Split(value, "."), tooLong) {
		c.Source.Errorf(path, "%.60q is not a DNS name: use lower-case letters, digits and inner hyphens, at most 63 between dots", value)
	}
}

// distinct reports the entries of a list that are blank or repeated.
func (c *Config) distinct(path string, values []string) {
	for i, value := range values {
		c.required(document.Index(path, i), value)
		if slices.Index(values, value) < i {
			c.Source.Errorf(document.Index(path, i), "%.60q is listed twice", value)
		}
	}
}

func (c *Config) otherPlatform(path string) {
	if c.Source.Has(path) {
		c.Source.Errorf(path, "it is for another platform than the cluster's")
	}
}

func alternatives(values []string) string {
	last := len(values) - 1
	if last == 0 {
		return values[0]
	}
	return strings.Join(values[:last], ", ") + " or " + values[last]
}
