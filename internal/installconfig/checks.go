package installconfig

import (
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/validation"

	"provisioner/internal/document"
)

// errorIf states one rule: when it is broken, the field and what to say of it.
func (c *Config) errorIf(broken bool, path, format string, args ...any) {
	if broken {
		c.Source.Errorf(path, format, args...)
	}
}

func (c *Config) required(path, value string) {
	c.errorIf(value == "", path, "it is required")
}

// oneOf lets an absent value pass.
func (c *Config) oneOf(path, value string, allowed ...string) {
	c.errorIf(value != "" && !slices.Contains(allowed, value), path, "it must be %s, not %.60q", alternatives(allowed), value)
}

// matches lets an absent value pass.
func (c *Config) matches(path, value string, pattern *regexp.Regexp, what string) {
	c.errorIf(value != "" && !pattern.MatchString(value), path, "%.80q is not %s", value, what)
}

func (c *Config) dnsName(path, value string) {
	c.required(path, value)
	tooLong := func(label string) bool { return len(label) > validation.DNS1123LabelMaxLength }
	c.errorIf(len(validation.IsDNS1123Subdomain(value)) > 0 || slices.ContainsFunc(strings.Split(value, "."), tooLong), path,
		"%.60q is not a DNS name: use lower-case letters, digits and inner hyphens, at most 63 between dots", value)
}

// distinct reports the entries of a list that are blank or repeated.
func (c *Config) distinct(path string, values []string) {
	for i, value := range values {
		c.required(document.Index(path, i), value)
		c.errorIf(slices.Index(values, value) < i, document.Index(path, i), "%.60q is listed twice", value)
	}
}

// ids checks a list of distinct values of one form.
func (c *Config) ids(path string, values []string, pattern *regexp.Regexp, what string) {
	c.distinct(path, values)
	for i, id := range values {
		c.matches(document.Index(path, i), id, pattern, what)
	}
}

func (c *Config) otherPlatform(path string) {
	c.errorIf(c.Source.Has(path), path, "it is for another platform than the cluster's")
}

func alternatives(values []string) string {
	last := len(values) - 1
	if last == 0 {
		return values[0]
	}
	return strings.Join(values[:last], ", ") + " or " + values[last]
}

// Refusal words the error for a field that asks for something that is not built.
func Refusal(what string) string {
	return "it asks for " + what + ", which provisioner does not build"
}

// UnknownField words the problem of an unknown field where the cloud is described.
const UnknownField = "provisioner does not know this field, and what it asks of the cloud would not be built"

func (c *Config) refuse(path, what string) { c.Source.Errorf(path, "%s", Refusal(what)) }

// judgeFields reports the fields that are refused, misplaced or unknown. The
// cluster makes the compute machines itself, so their pools may ask for anything.
func (c *Config) judgeFields() {
	for _, field := range c.Source.Refused {
		if !strings.HasPrefix(field.Path, "compute[") {
			c.refuse(field.Path, field.Reason)
		}
	}
	// The fields of the platform that is not in use are no place for anything.
	schema := slices.DeleteFunc(document.Schema[Config](), func(field document.SchemaField) bool {
		return c.Platform.AWS != nil && strings.Contains(field.Path, "platform.openstack") ||
			c.Platform.OpenStack != nil && strings.Contains(field.Path, "platform.aws")
	})
	for _, field := range c.Source.Unknown {
		section := strings.TrimSuffix(field.Path, field.Key)
		places := placesFor(schema, field)
		switch {
		case section == "platform." && c.Platform.AWS == nil && c.Platform.OpenStack == nil:
			// The error about the platform says it all.
		case len(places) > 0 && !c.Source.Generated:
			c.Source.Warnf(field.Path, "it has no effect here, and belongs at %s", alternatives(places))
		case !field.Empty && (strings.HasPrefix(section, "platform.") || strings.HasPrefix(section, "controlPlane.platform.")):
			c.Source.Report(document.Unknown, field.Path, UnknownField)
		case !c.Source.Generated:
			c.Source.Warnf(field.Path, "provisioner does not know this field, and it has no effect on what is built")
		}
	}
}

// placesFor returns the paths at which a key is known, keeping those that have
// the most in common with the path at which it was found.
func placesFor(schema []document.SchemaField, found document.Field) []string {
	byLikeness := map[int][]string{}
	for _, field := range schema {
		if strings.EqualFold(field.Key, found.Key) {
			score := likeness(field.Path, found.Path)
			byLikeness[score] = append(byLikeness[score], field.Path)
		}
	}
	return byLikeness[lo.Max(lo.Keys(byLikeness))]
}

// likeness prefers a path in the same top-level section, then a shorter one.
func likeness(known, found string) int {
	score := -strings.Count(known, ".")
	if topLevel(known) == topLevel(found) {
		score += 10
		if strings.Contains(known, "platform.") {
			score += 5
		}
	}
	return score
}

func topLevel(path string) string { return path[:strings.IndexAny(path+".", ".[")] }
